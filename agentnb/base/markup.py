"""The one way to build HTML and SVG. Whatever is not `Markup` is text: it is escaped, and secrets are masked in it."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable

from markupsafe import Markup, escape

from agentnb.base.secrets import redact

NOTHING = Markup()
NO_MATHS = "tex2jax_ignore mathjax_ignore"
"""The classes that keep Jupyter from typesetting what stands between two prices."""

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CHILDLESS = {"img", "input", "circle", "line", "path", "polyline", "rect"}


def plain(value: object) -> str:
    """`value` as text that any document can hold, without secrets. A user's own `Markup` becomes text too."""
    return _NOT_IN_XML.sub("\ufffd", redact(str(value)))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. `kind` is its class, underscores in other attributes become hyphens, and empty ones are left out."""
    written = "".join(
        f' {"class" if key == "kind" else key.replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None and value != ""
    )
    end = "/>" if name in _CHILDLESS else f">{''.join(map(_escaped, children))}</{name}>"
    return Markup(f"<{name}{written}{end}")


def joined(parts: Iterable[object]) -> Markup:
    return Markup("".join(map(_escaped, parts)))


def _escaped(part: object) -> str:
    return str(part if type(part) in (Markup, int, float) else escape(plain(part)))


def style_sheet(css: str) -> Markup:
    """For our own rules only, since nothing can be escaped inside a `<style>`."""
    return tag("style", Markup(css))


def link(url: str, text: str) -> Markup:
    """It opens in a new tab. The address is not masked, since it would no longer work."""
    return tag("a", text, href=escape(url), target="_blank", rel="noopener")


def image(data: bytes, kind: str, description: str) -> Markup:
    """An `<img>` that holds its picture, which even an untrusted notebook shows."""
    source = escape(f"data:{kind};base64,{base64.b64encode(data).decode()}")
    return tag("img", src=source, alt=description, style="max-width:100%;height:auto")
