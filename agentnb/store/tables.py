"""Tables as Parquet files named by their content, so that each is stored once."""

from __future__ import annotations

import hashlib
import io
import json
import re
import sqlite3
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from agentnb.store import files
from agentnb.store.database import Store
from agentnb.values import codec, layouts
from agentnb.values.files import Content
from agentnb.values.versions import text_dtype

if TYPE_CHECKING:
    import pandas as pd


class TableFiles:
    """The tables and files of one `owner`, a run or a memo. A file is kept while it has an owner."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner
        self._written: dict[int, tuple[weakref.ref[pd.DataFrame], Any]] = {}
        self._read: WeakValueDictionary[str, pd.DataFrame] = WeakValueDictionary()
        self.unwritten: dict[str, bytes] = {}
        """By digest, the files that `put` has made and `write` is to write."""
        self._unkept: dict[str, list[Content]] = {}

    @property
    def has_unwritten(self) -> bool:
        return bool(self.unwritten or self._unkept)

    def put_file(self, content: Content) -> None:
        if content.digest:
            self._unkept.setdefault(content.digest, []).append(content)

    def get_file(self, digest: str) -> Content:
        return files.kept(self._home, digest)

    def put(self, table: pd.DataFrame) -> Any:
        known = self._written.get(id(table))
        if known is None or known[0]() is not table:
            known = self._written[id(table)] = weakref.ref(table), self._encode(table)
        return known[1]

    def _encode(self, table: pd.DataFrame) -> dict[str, Any]:
        import pandas as pd

        layout, columns = layouts.take_apart(table)
        exact, kinds = layout.get("exact_types", {}), layout["types"]
        as_json = [at for at, kind in enumerate(kinds) if str(at) in exact or not _fits_parquet(kind)]
        for position in as_json:
            texts = [json.dumps(codec.encode(cell, self)) for cell in codec.cells_of(columns[position])]
            columns[position] = pd.Series(texts, dtype=text_dtype())
        flat = {str(position): column for position, column in enumerate(columns)}
        data = pd.DataFrame(flat).to_parquet(compression="zstd", index=False)
        reference = {"layout": codec.encode(layout), "rows": len(table), "json": as_json}
        reference["digest"] = digest = _digest(data)
        self.unwritten[digest] = data
        return reference

    def write(self, connection: sqlite3.Connection) -> None:
        """Within the transaction that refers to the files, so that pruning cannot come between."""
        uses = [(digest, self._owner) for digest in (*self.unwritten, *self._unkept)]
        connection.executemany("insert or ignore into table_uses values (?, ?)", uses)
        for digest, data in self.unwritten.items():
            if not (path := self._path(digest)).exists() or path.read_bytes() != data:
                files.write_whole(path, data)
        for contents in self._unkept.values():
            files.keep(self._home, contents)

    def written(self) -> None:
        self.unwritten, self._unkept = {}, {}

    def get(self, reference: Any) -> pd.DataFrame:
        if (known := self._read.get(key := json.dumps(reference))) is not None:
            return known
        try:
            if _digest(data := self._path(reference["digest"]).read_bytes()) != reference["digest"]:
                raise ValueError("it is not the file that was written")
            columns = _columns_in(data)
        except (OSError, ValueError) as error:
            raise codec.Unstorable("table whose file is missing or damaged") from error
        for position in reference["json"]:
            columns[position] = layouts.objects([codec.decode(json.loads(cell), self) for cell in columns[position]])
        table = layouts.put_together(codec.decode(reference["layout"]), columns, reference["rows"])
        self._read[key] = table
        self._written[id(table)] = weakref.ref(table), reference
        return table

    @property
    def _home(self) -> Path:
        assert self._store.home is not None
        return self._store.home

    def _path(self, digest: str) -> Path:
        return self._home / "tables" / f"{digest}.parquet"


def _columns_in(data: bytes) -> list[pd.Series[Any]]:
    import pandas as pd
    import pyarrow.parquet as pq

    flat = pq.read_table(io.BytesIO(data))
    # pandas writes the name of an Arrow type such as a list into the file, and cannot read that back.
    named = {each["name"]: each["numpy_type"] for each in flat.schema.pandas_metadata["columns"]}
    arrow = {name: flat[name] for name in flat.column_names if named[name].endswith("[pyarrow]")}
    others = flat.drop_columns(list(arrow)).replace_schema_metadata().to_pandas(types_mapper=_nullable)
    return [
        pd.Series(arrow[name], dtype=pd.ArrowDtype(arrow[name].type)) if name in arrow else others[name]
        for name in named
    ]


def _nullable(kind: Any) -> Any:
    """Whole numbers with gaps would come back as floats."""
    import pandas as pd
    import pyarrow as pa

    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None


def _fits_parquet(kind: Any) -> bool:
    """Parquet would turn lists into arrays and refuse mixed types, so columns of objects go as JSON."""
    is_codes = not isinstance(kind, str)
    return is_codes or bool(re.match(r"(?i)(u?int\d|float(32|64)|bool|str|datetime|timedelta)|.*\[pyarrow]", kind))


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()
