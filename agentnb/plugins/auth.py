"""Ways to sign in. Each holds the names of its secrets, never their values."""

from __future__ import annotations

from typing import Any

from agentnb.spec.definition import Definition


class Auth(Definition):
    def missing(self) -> str | None:
        """What to set or do before it can be used."""
        raise NotImplementedError


AuthField = Any
