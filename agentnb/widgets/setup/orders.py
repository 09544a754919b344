"""What was typed into a form, as a tag or a plugin. A secret, in whichever box, is kept out of both."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from agentnb.base.errors import GraphError
from agentnb.base.secrets import is_credential, is_secret_name, protect_environment, redact
from agentnb.plugins.auth import ApiKey, Auth, Basic, OAuth, credentials
from agentnb.plugins.marketplace import from_marketplace
from agentnb.plugins.plugin import Plugin
from agentnb.spec.tags import Tag

Typed = Mapping[str, str]
SIGN_INS: dict[str, type[Auth]] = {each.__name__: each for each in (ApiKey, Basic, OAuth)}
SETTING, AUTH = "setting.", "auth."
"""What the names of a plugin's boxes start with, and those of its sign-in."""
SECRET_FIELDS = {"env": "key", "password_env": "password", "client_secret_env": "secret"}
"""The field of each sign-in that names its secret, and what that secret is called."""

_VARIABLE = re.compile(r"[A-Z]+\d{0,2}(_[A-Z]+\d{0,2}|_\d{1,2})+")
_WITH_PASSWORD = re.compile(r"://[^/:@\s]*:(?!\$\{\w+\}@)\S+@")


class MisplacedSecret(GraphError):
    """`box` holds a secret, and is to be emptied."""

    def __init__(self, box: str, advice: str) -> None:
        super().__init__(f"The box {box.rpartition('.')[2]!r} was emptied, since it would be saved and shown. {advice}")
        self.box = box


def ordered_tag(typed: Typed) -> Tag:
    name, value = typed["name"].strip(), typed["value"].strip()
    if is_credential(re.sub(r"\W", "_", name), value) or _holds_secret(value):
        raise MisplacedSecret("value", "A tag goes into prompts and exports. Give a secret to a plugin's sign-in.")
    return Tag(name=name, file=value) if typed.get("file") else Tag.written(name, value or None)


def ordered_plugin(kind: str, typed: Typed) -> tuple[Plugin, dict[str, str]]:
    """The plugin, and by the names that it knows them by, the secrets to save for it."""
    settings: dict[str, Any] = _boxes(typed, SETTING)
    prefix, secrets = re.sub(r"\W", "_", f"{settings.get('name', kind)}_").upper(), dict[str, str]()
    variables = settings.pop("env", None) if kind == "mcp" else None
    for name, value in settings.items():
        if _holds_secret(value):
            raise MisplacedSecret(SETTING + name, "Use a sign-in, or put it in a variable and write env:NAME.")
    if variables:
        settings["env"] = dict(_variable(word, prefix, secrets) for word in _words(variables))
    if sign_in := SIGN_INS.get(typed.get("sign_in", "")):
        settings["auth"] = auth = _auth(sign_in, _boxes(typed, AUTH), prefix, bool(typed.get("secret")))
        if secret := typed.get("secret", "").strip():
            if not auth.asks_for:
                raise GraphError("A key at the level 'service' comes only from the environment. Leave its box empty.")
            secrets[auth.asks_for] = secret
    return from_marketplace(kind, settings | ({"approve": True} if typed.get("approve") else {})), secrets


def _boxes(typed: Typed, start: str) -> dict[str, str]:
    filled = {name: text.strip() for name, text in typed.items() if text.strip()}
    return {name.removeprefix(start): text for name, text in filled.items() if name.startswith(start)}


def _auth(kind: type[Auth], fields: dict[str, str], prefix: str, has_secret: bool) -> Auth:
    for name, value in fields.items():
        if (name in SECRET_FIELDS or name == "user_env") and not _is_variable(value):
            raise MisplacedSecret(AUTH + name, "It takes the name of a variable, such as SHOP_KEY, not its value.")
        if name.endswith(("url", "uri")) and _holds_secret(value):
            raise MisplacedSecret(AUTH + name, "An address cannot hold a secret.")
    (name,) = SECRET_FIELDS.keys() & kind.model_fields.keys()
    if has_secret or kind.model_fields[name].is_required():
        fields.setdefault(name, prefix + SECRET_FIELDS[name].upper())
    return kind(**fields)


def _words(text: str) -> list[str]:
    try:
        return [word.rstrip(",") for word in shlex.split(text.replace("\\", "\\\\"))]
    except ValueError:
        raise GraphError("A quotation mark in env is not closed.") from None


def _variable(word: str, prefix: str, secrets: dict[str, str]) -> tuple[str, str]:
    """Any value might be a secret, so each is saved as one, and the plugin gets its name."""
    name, _, value = word.partition("=")
    source = value.removeprefix("env:") if value else name
    if value.strip("=") and not value.startswith("env:") and re.fullmatch(r"[A-Z_][A-Z\d_]*", name):
        secrets[source := prefix + name] = value
    elif not name.isidentifier() or not _is_variable(source):
        raise MisplacedSecret(SETTING + "env", "Write NAME=value, or the NAME of a variable that is set.")
    elif not credentials.secret(source):
        raise GraphError(f"The variable {source} is not set. Write {name}=value, which is saved as a secret.")
    return name, f"env:{source}"


def _is_variable(text: str) -> bool:
    """A password can be a valid name too, so one that is not set must be written as such names are."""
    is_plain = text.isupper() and text.isalpha() and is_secret_name(text)
    return is_plain or bool(_VARIABLE.fullmatch(text)) or (text.isidentifier() and credentials.is_set(text))


def _holds_secret(text: str) -> bool:
    protect_environment()
    query = parse_qsl(urlsplit(f"?{text.partition('?')[2]}").query) if "://" in text else []
    in_query = any(is_secret_name(name.replace("-", "_")) and not value.startswith("${") for name, value in query)
    return in_query or bool(_WITH_PASSWORD.search(text)) or redact(text) != text
