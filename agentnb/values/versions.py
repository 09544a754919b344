"""What pandas 3 does by itself, and pandas 2 has to be asked for. We never set its options, which are the user's."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T", "pd.DataFrame", "pd.Series[Any]")


def own_copy(table: T) -> T:
    """A copy whose cells can be set without touching `table`. From pandas 3 on, they share memory until then."""
    import pandas as pd

    return table.copy(deep=pd.__version__.startswith("2."))


@cache
def text_dtype() -> Any:
    """`str`, or in pandas 2 `object`. There, `astype("str")` would turn each gap into the text "nan"."""
    import pandas as pd

    return pd.Series([""]).dtype


def as_text(column: pd.Series[Any]) -> pd.Series[Any]:
    """Texts and gaps in pandas' usual type for them, with NaN in the gaps."""
    import pandas as pd

    if text_dtype() != "object":
        return column.astype(text_dtype())
    return pd.Series(column.to_numpy(object, na_value=float("nan")), column.index, object, column.name)


def is_text(column: pd.Series[Any] | pd.Index[Any]) -> bool:
    """Whether `as_text` would give this very column, and UTF-8 can hold it."""
    if column.dtype != text_dtype():
        return False
    if column.dtype != "object":
        return True
    cells = column.tolist()
    texts = [cell for cell in cells if type(cell) is str]
    gaps = len(texts) < len(cells) and sum(type(cell) is float and cell != cell for cell in cells)
    return len(texts) + gaps == len(cells) and all(map(is_whole, texts))


def is_whole(text: str) -> bool:
    """Half of an emoji is not."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def zone_name(moment: Any) -> str | None:
    """Such as Asia/Tokyo. pandas 2 takes its zones from pytz."""
    return getattr(moment.tz, "key", None) or getattr(moment.tz, "zone", None)
