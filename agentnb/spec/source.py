"""A kind that finds its own rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from agentnb.spec.node import Node

if TYPE_CHECKING:
    import pandas as pd

    from agentnb.spec.context import Context


class Source(Node):
    """A map over rows that nothing gives it, such as the files of a folder. They are looked for each time it starts."""

    def model_post_init(self, context: Any, /) -> None:
        if given := sorted(self.model_fields_set & {"for_each", "group_by", "key", "flow"}):
            raise ValueError(f"it finds its own rows, so it takes no {given[0]}")
        # Not among the fields that were set, so no export or copy holds them. As an expression, the name is a text.
        vars(self).update(for_each=repr(self.rows_name), key=self.rows_key)

    @property
    def rows_name(self) -> str:
        """What it runs for each of, as the picture says."""
        raise NotImplementedError

    @property
    def rows_key(self) -> tuple[str, ...]:
        raise NotImplementedError

    async def rows(self, context: Context) -> pd.DataFrame:
        raise NotImplementedError
