"""Pictures, through Pillow."""

from __future__ import annotations

import io
import warnings
from typing import Any

from agentnb.base import limits
from agentnb.base.errors import NodeError, require
from agentnb.documents.pages import Outline

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF")
"""Not all of Pillow's: for EPS it would start Ghostscript."""


def opened(data: bytes) -> Any:
    pillow = require("PIL.Image", "documents")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = pillow.open(io.BytesIO(data), formats=_FORMATS)
    except pillow.UnidentifiedImageError:
        raise NodeError("it is damaged, or is no picture. Replace it with a sound copy.") from None
    except pillow.DecompressionBombError:
        raise _too_large() from None
    return _at(image, 1)


def _at(image: Any, number: int) -> Any:
    if number > _count(image):
        raise NodeError(f"it has no page {number}.")
    if number - 1 != image.tell():
        image.seek(number - 1)
    if image.width * image.height > limits.PIXELS:
        raise _too_large()
    return image


def _too_large() -> NodeError:
    return NodeError(f"it is past the limit of {limits.PIXELS:,} pixels. Scale it down.")


def _count(image: Any) -> int:
    """The frames of an animation are no pages."""
    return int(image.n_frames) if image.format == "TIFF" else 1


def outline(data: bytes) -> Outline:
    image = opened(data)
    if (count := _count(image)) > limits.PAGES:
        raise NodeError(f"its {count:,} pages are past the limit of {limits.PAGES:,}. Split it.")
    image.load()  # Finds a file that was cut short.
    return Outline("image", count, max(_at(image, at).width * image.height for at in range(1, count + 1)))


def picture(data: bytes, number: int, side: int) -> Any:
    """Upright, and on white where it is transparent."""
    image = require("PIL.ImageOps", "documents").exif_transpose(_at(opened(data), number))
    if image.mode.startswith("I;16"):  # Converted as it is, all but the darkest would be white.
        image = image.convert("I").point(lambda level: level / 256)
    image = image.convert("RGBA")
    image.thumbnail((side, side))
    paper = require("PIL.Image", "documents").new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def saved(image: Any, format: str) -> bytes:
    image.save(file := io.BytesIO(), format, quality=88)
    return file.getvalue()
