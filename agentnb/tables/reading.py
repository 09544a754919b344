"""`agentnb.read_table`: a table from a file, however it was saved."""

from __future__ import annotations

import re
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from agentnb.spec.errors import GraphError

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".parquet")


def split_options(name: str | PathLike[str]) -> tuple[Path, dict[str, str]]:
    """The file and the options in a name such as `sales.xlsx#sheet=May#dates=dmy`."""
    file, *options = re.split(r"#(?=\w+=)", str(name))
    return Path(file).expanduser(), dict(option.split("=", 1) for option in options)


def read_table(path: str | PathLike[str], *, sheet: str | int | None = None) -> pd.DataFrame:
    import pandas as pd

    file, options = split_options(path)
    try:
        match file.suffix.lower():
            case ".parquet":
                return pd.read_parquet(file)
            case ".xlsx" | ".xlsm":
                return pd.read_excel(file, sheet_name=options.get("sheet", sheet or 0))
            case ".json" | ".jsonl" | ".ndjson" as suffix:
                return pd.read_json(file, lines=suffix != ".json")
            case suffix:
                return pd.read_csv(file, sep="\t" if suffix == ".tsv" else ",")
    except (OSError, ValueError) as error:
        raise GraphError(f"{file.name}: {error}") from None
