"""Signing in with a secret that stays the same: a key or a password."""

from __future__ import annotations

import base64
import os
from typing import Any, Literal, Self
from urllib.parse import quote, quote_plus

from pydantic import Field, model_validator

from agentnb.base.secrets import protect
from agentnb.plugins.auth import credentials
from agentnb.plugins.auth.credentials import Variable
from agentnb.plugins.auth.scheme import Auth, Proof, advice_to_set


class ApiKey(Auth):
    """A key, sent as a Bearer token unless `header`, `query` or the service's OpenAPI document says otherwise.

    At the user level each person has their own, which `sign_in` can save. At the service level one key serves
    everybody, and only the environment gives it.
    """

    kind = "api_key"

    env: Variable = Field(description="The environment variable that holds the key.")
    header: str | None = Field(default=None, pattern=r"^[\w-]+$", description="The header that carries the key.")
    query: str | None = Field(default=None, description="The query parameter that carries the key.")
    level: Literal["user", "service"] = Field(default="user", description="Whose key it is.")

    def __init__(self, env: str | None = None, **fields: Any) -> None:
        super().__init__(**fields if env is None else {"env": env, **fields})

    def key(self) -> str | None:
        return credentials.secret(self.env, saved_too=self.level == "user")

    @property
    def asks_for(self) -> str | None:
        return self.env if self.level == "user" else None

    def missing(self) -> str | None:
        if key := self.key():
            fits = key.isascii() and key.isprintable()
            return None if fits else f"The key in {self.env} holds a line break or an accent. Copy it again."
        return (
            advice_to_set(self.env)
            if self.asks_for
            else f"Set the environment variable {self.env} to the service's key."
        )

    def proof(self, refused: Proof | None = None) -> Proof:
        key = self._needed(self.key())
        if self.query:
            protect(quote(key, safe="")), protect(quote_plus(key))
            return Proof({}, {self.query: key})
        if self.header and (self.header.lower() != "authorization" or " " in key):
            return Proof({self.header: key})
        return Proof({"Authorization": f"Bearer {key}"})


class Basic(Auth):
    """A user name and a password."""

    kind = "basic"

    user: str | None = Field(default=None, description="The user name.")
    user_env: Variable | None = Field(default=None, description="The environment variable that holds the user name.")
    password_env: Variable = Field(description="The environment variable that holds the password.")

    def __init__(self, user: str | None = None, **fields: Any) -> None:
        super().__init__(**fields if user is None else {"user": user, **fields})

    @model_validator(mode="after")
    def _check_user(self) -> Self:
        if (self.user is None) == (self.user_env is None):
            raise ValueError("give either user or user_env")
        return self

    @property
    def asks_for(self) -> str:
        return self.password_env

    def missing(self) -> str | None:
        if not self._user():
            return f"Set the environment variable {self.user_env}."
        return None if credentials.secret(self.password_env) else advice_to_set(self.password_env)

    def _user(self) -> str | None:
        return os.environ.get(self.user_env) if self.user_env else self.user

    def pair(self) -> tuple[str, str]:
        return self._needed(self._user()), self._needed(credentials.secret(self.password_env))

    def proof(self, refused: Proof | None = None) -> Proof:
        return Proof({"Authorization": "Basic " + protect(base64.b64encode(":".join(self.pair()).encode()).decode())})
