"""Signing in with OAuth 2."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from agentnb.base.errors import GraphError
from agentnb.plugins.auth import credentials, tokens
from agentnb.plugins.auth.consent import Consent
from agentnb.plugins.auth.credentials import Variable
from agentnb.plugins.auth.scheme import Auth, Proof, advice_to_set
from agentnb.plugins.urls import Url, is_loopback


class OAuth(Auth):
    """OAuth 2: a person's consent in a browser, with PKCE and refresh, or a service's client credentials.

    An OpenAPI document or an MCP server supplies the addresses that are left out, and the latter also a client.
    """

    kind = "oauth"

    client_id: str | None = Field(default=None, description="As registered with the provider.")
    client_secret_env: Variable | None = Field(default=None, description="The variable that holds the client's secret.")
    token_url: Url | None = Field(default=None, description="Where tokens are issued.")
    authorize_url: Url | None = Field(
        default=None, description="Where a person consents. Without it: client credentials."
    )
    scopes: tuple[str, ...] = Field(default=(), description="A list, or one text with spaces between.")
    redirect_uri: Url = Field(default="http://127.0.0.1:8765/callback", description="As registered with the provider.")
    resource: Url | None = Field(default=None, description="The server that the token is for, if the provider asks.")

    @field_validator("scopes", mode="before")
    @classmethod
    def _split_scopes(cls, scopes: Any) -> Any:
        return scopes.split() if isinstance(scopes, str) else scopes

    @field_validator("token_url", "authorize_url")
    @classmethod
    def _check_https(cls, url: str | None) -> str | None:
        if url and urlsplit(url).scheme != "https" and not is_loopback(urlsplit(url).hostname):
            raise ValueError("tokens travel only over https://")
        return url

    @property
    def asks_for(self) -> str | None:
        return self.client_secret_env

    def client_secret(self) -> str | None:
        return credentials.secret(self.client_secret_env) if self.client_secret_env else None

    def missing(self) -> str | None:
        if self.client_secret_env and not self.client_secret():
            return advice_to_set(self.client_secret_env)
        if not self.client_id or not self.token_url:
            return f"Give its OAuth a {'token_url' if self.client_id else 'client_id'}."
        if not self.authorize_url:
            return None if self.client_secret_env else "Give its OAuth a client_secret_env, or an authorize_url."
        return None if tokens.held(self) else tokens.SIGN_IN

    def proof(self, refused: Proof | None = None) -> Proof:
        stale = refused.headers["Authorization"].removeprefix("Bearer ") if refused else None
        return Proof({"Authorization": f"Bearer {tokens.access_token(self, stale)}"})

    def sign_in(self, secret: str | None = None) -> Consent | None:
        """Save the client's `secret`, if it needs one. Where a person must consent, returns the `Consent` to give."""
        if secret is not None or (self.client_secret_env and not self.client_secret()):
            super().sign_in(secret)
        if (missing := self.missing()) not in (None, tokens.SIGN_IN):
            raise GraphError(missing or "")
        if self.authorize_url:
            return Consent(self)
        self.proof()
        return None

    def sign_out(self) -> None:
        """Forget the saved secret and the tokens."""
        super().sign_out()
        tokens.forget(self)
