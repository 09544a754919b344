"""A DataFrame into a database's table, whole or not at all. Nothing heavy is imported until then."""

from __future__ import annotations

from agentnb.tables.sql.saving.job import RolledBack, Saving

__all__ = ["DIALECTS", "RolledBack", "Saving", "save"]

DIALECTS = ("duckdb", "sqlite", "postgresql")


def save(saving: Saving) -> dict[str, int]:
    """The counts of rows. Raises `RolledBack` if the table is certainly as it was."""
    from agentnb.tables.sql.saving.merging import merge

    return merge(saving)
