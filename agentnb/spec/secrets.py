"""Keeps credentials out of everything that is stored or shown."""

import os
import re

MASK = "[secret]"
# Shorter values are placeholders such as "none" or "ollama", and masking those would damage data.
_SHORTEST = 8
_SECRET_NAME = re.compile(r"(?:^|_)(?:api_?key|key|token|secret|password|passwd|pwd)$", re.IGNORECASE)
_known: tuple[str, ...] = ()


def protect(secret: str) -> str:
    """Mask `secret` from now on, and return it."""
    global _known
    if len(secret) >= _SHORTEST and secret not in _known:
        _known = tuple(sorted((*_known, secret), key=len, reverse=True))
    return secret


def protect_environment() -> None:
    """Mask the values of environment variables that are named like credentials."""
    for name in list(os.environ):
        if is_secret_name(name) and name != "PWD":
            protect(os.environ.get(name, ""))


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def redact(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, MASK)
    return text


def known_secrets() -> tuple[str, ...]:
    return _known
