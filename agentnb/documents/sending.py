"""An image or a PDF in a form that a model's server takes."""

from __future__ import annotations

import base64
from typing import NamedTuple

from agentnb.documents import images, pdf, readers

_ORIENTATION = 274
_TAKEN_BY_ALL = {"PNG": ("RGB", "RGBA", "L", "LA", "P", "1"), "JPEG": ("RGB", "L"), "WEBP": ("RGB", "RGBA")}
_IMAGE_BYTES = 3_700_000
"""5 MB in base64, the least that any provider takes."""
_PAGE_SIDE = 1600


class Blob(NamedTuple):
    media_type: str
    base64: str


def blobs(data: bytes, suffix: str, numbers: range, side: int, as_pdf: bool) -> list[Blob]:
    """These pages, which are one or all. What needs no change is sent as it is."""
    if readers.kind_of(data, suffix) == "pdf":
        if as_pdf:
            is_whole = len(numbers) == pdf.outline(data).pages
            return [_blob("application/pdf", data if is_whole else pdf.one_page(data, numbers[0]))]
        side = min(side, _PAGE_SIDE)
    elif _fits(data, side):
        return [_blob(f"image/{images.opened(data).format.lower()}", data)]
    return [_picture(data, suffix, number, side) for number in numbers]


def _fits(data: bytes, side: int) -> bool:
    image = images.opened(data)
    is_usual = image.mode in _TAKEN_BY_ALL.get(image.format, ()) and not getattr(image, "is_animated", False)
    is_upright = image.getexif().get(_ORIENTATION, 1) == 1
    return is_usual and is_upright and max(image.size) <= side and len(data) <= _IMAGE_BYTES


def _picture(data: bytes, suffix: str, number: int, side: int) -> Blob:
    """PNG keeps small print sharp, where that is not too large."""
    picture = readers.picture(data, suffix, number, side)
    if len(saved := images.saved(picture, "PNG")) <= _IMAGE_BYTES // 4:
        return _blob("image/png", saved)
    while len(saved := images.saved(picture, "JPEG")) > _IMAGE_BYTES:
        picture.thumbnail((max(picture.size) * 3 // 4,) * 2)
    return _blob("image/jpeg", saved)


def preview(data: bytes, suffix: str, number: int, side: int) -> bytes:
    """A JPEG of one page, to show."""
    return images.saved(readers.picture(data, suffix, number, side), "JPEG")


def _blob(media_type: str, data: bytes) -> Blob:
    return Blob(media_type, base64.b64encode(data).decode())
