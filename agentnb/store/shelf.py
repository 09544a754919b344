"""Tables as Parquet files named by their content, so that each is stored once."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentnb.spec import codec
from agentnb.spec.secrets import known_secrets, redact
from agentnb.store.database import Store

if TYPE_CHECKING:
    import pandas as pd


class ParquetShelf:
    """The tables of one `owner`, a run or a memo. A file is kept while it has an owner."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner
        self._written: dict[int, tuple[weakref.ref[pd.DataFrame], Any]] = {}
        self._read: dict[str, pd.DataFrame] = {}

    def put(self, table: pd.DataFrame) -> Any:
        known = self._written.get(id(table))
        if known is None or known[0]() is not table:
            known = self._written[id(table)] = weakref.ref(table), self._write(table)
        return known[1]

    def _write(self, table: pd.DataFrame) -> dict[str, Any]:
        import pyarrow as pa

        reference: dict[str, Any] = {"json": []}
        flat = table.copy(deep=False)
        if not table.columns.is_unique or not all(isinstance(name, str) for name in table.columns):
            reference["columns"] = codec.encode([table.columns.tolist(), list(table.columns.names)])
            flat.columns = [str(position) for position in range(table.shape[1])]
        for name, column in list(flat.items()):
            # Parquet would turn lists into arrays and refuse mixed types, so such cells go as JSON.
            if column.dtype == object:
                flat[name] = [redact(json.dumps(codec.encode(cell, self))) for cell in column]
                reference["json"].append(name)
            elif column.dtype in ("str", "string"):
                for secret in known_secrets():
                    if column.str.contains(secret, regex=False).any():
                        flat[name] = flat[name].map(redact, na_action="ignore").astype(column.dtype)
        try:
            data = flat.to_parquet(compression="zstd")
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise codec.Unstorable(f"table that Parquet cannot hold ({error})") from error
        reference["digest"] = digest = hashlib.blake2b(data, digest_size=16).hexdigest()
        self._store.execute("insert or ignore into table_uses values (?, ?)", (digest, self._owner))
        with self._store.explaining():
            if not (path := self._path(digest)).exists():
                partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
                try:
                    partial.write_bytes(data)
                    os.replace(partial, path)
                finally:
                    partial.unlink(missing_ok=True)
        return reference

    def get(self, reference: Any) -> pd.DataFrame:
        import pandas as pd

        if (key := json.dumps(reference)) in self._read:
            return self._read[key]
        try:
            table = pd.read_parquet(self._path(reference["digest"]))
        except (OSError, ValueError) as error:
            raise codec.Unstorable("table whose file is missing or damaged") from error
        for name in reference["json"]:
            cells = pd.Series([None] * len(table), index=table.index, dtype=object)
            for position, cell in enumerate(table[name]):
                cells.array[position] = codec.decode(json.loads(cell), self)
            table[name] = cells
        if "columns" in reference:
            labels, levels = codec.decode(reference["columns"])
            table.columns = pd.Index(labels).set_names(levels)
        self._read[key] = table
        self._written[id(table)] = weakref.ref(table), reference
        return table

    def _path(self, digest: str) -> Path:
        assert self._store.home is not None
        return self._store.home / "tables" / f"{digest}.parquet"
