import io
import json
import sys
from typing import NamedTuple

import pytest

from agentnb.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command, in this process."""

    def call(*arguments, stdin=""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["agentnb", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exit:
            main()
        return Done(exit.value.code, *capsys.readouterr())

    return call
