"""OAuth tokens: getting them, keeping them, and refreshing them."""

from __future__ import annotations

import threading
import time
from typing import Any, Protocol

from agentnb.base.errors import FatalError, brief, require
from agentnb.base.secrets import protect
from agentnb.plugins.auth import credentials
from agentnb.values.codec import digest

Token = dict[str, Any]
SIGN_IN = "Sign in with graph.setup(), or with the plugin's sign_in()."
_SECONDS = 30
_EARLY_SECONDS = 30

# A service can get a new token whenever it likes, so its own never go to disk.
_of_services: dict[str, Token] = {}
_fetching = threading.Lock()
# Every server should take a client's secret as Basic (RFC 6749, 2.3.1), but many take it only in the form.
_SECRET_PLACES = ("client_secret_basic", "client_secret_post")
_accepted_place: dict[tuple[str | None, str | None], str] = {}
_CLIENT_WAS_ACCEPTED = ("invalid_grant", "invalid_scope", "invalid_target")


class OAuthSettings(Protocol):
    client_id: str | None
    client_secret_env: str | None
    token_url: str | None
    authorize_url: str | None
    scopes: tuple[str, ...]
    redirect_uri: str
    resource: str | None

    def client_secret(self) -> str | None: ...


def _name(auth: OAuthSettings) -> str:
    person_or_service = auth.authorize_url or auth.client_secret()
    return "oauth " + digest([auth.token_url, auth.client_id, sorted(auth.scopes), auth.resource, person_or_service])


def held(auth: OAuthSettings) -> Token | None:
    token = credentials.saved(_name(auth)) if auth.authorize_url else _of_services.get(_name(auth))
    return token and _protected(token)


def keep(auth: OAuthSettings, token: Token) -> None:
    if auth.authorize_url:
        credentials.save(_name(auth), _protected(dict(token)))
    else:
        _of_services[_name(auth)] = _protected(dict(token))


def forget(auth: OAuthSettings) -> None:
    if held(auth) and not _of_services.pop(_name(auth), None):
        credentials.save(_name(auth), None)


def _protected(token: Token) -> Token:
    for name in token.keys() & {"access_token", "refresh_token", "id_token"}:
        protect(str(token[name]))
    return token


def access_token(auth: OAuthSettings, refused: str | None) -> str:
    """A token that has not expired and is not the one that was `refused`."""
    with credentials.locked() if auth.authorize_url else _fetching:
        token = held(auth)
        if not token or token["access_token"] == refused or _expires_soon(token):
            keep(auth, token := _renewed(auth, token))
        return str(token["access_token"])


def _expires_soon(token: Token) -> bool:
    early = min(_EARLY_SECONDS, float(token.get("expires_in") or 0) / 2)
    return time.time() > float(token.get("expires_at") or "inf") - early


def _renewed(auth: OAuthSettings, token: Token | None) -> Token:
    if not auth.authorize_url:
        return fetch(auth, f"Check client_id, the scopes and {auth.client_secret_env}.", "client_credentials")
    if not token or not (refresh := token.get("refresh_token")):
        raise FatalError(f"The sign-in at {auth.token_url} has run out. {SIGN_IN}")
    return {"refresh_token": refresh} | fetch(auth, SIGN_IN, "refresh_token", refresh_token=refresh)


def fetch(auth: OAuthSettings, advice: str, grant: str, **proof: str) -> Token:
    """Ask for a token. A client's secret goes as Basic and, if that is turned away, in the form."""
    import httpx2

    known, refusals = (auth.token_url, auth.client_id), list[str]()
    places = sorted(_SECRET_PLACES, key=lambda place: place != _accepted_place.get(known))
    for place in places if auth.client_secret() else ["none"]:
        try:
            token = _asked(auth, place, grant, proof | audience(auth))
        except (httpx2.HTTPError, ValueError) as error:
            raise FatalError(f"{auth.token_url} gave no token ({brief(error)}). Check token_url.") from None
        if token.get("access_token"):
            _accepted_place[known] = place
            return token
        if token.get("error"):
            refusals.append(brief(f"{token['error']}: {token.get('error_description') or ''}".rstrip(": .")))
        if token.get("error") in _CLIENT_WAS_ACCEPTED:
            del refusals[:-1]
            break
    if not refusals:
        raise FatalError(f"{auth.token_url} gave no access token. Check token_url.")
    said = "; ".join(dict.fromkeys(refusals))
    raise credentials.Refused(f"{auth.token_url} refused the sign-in ({said}). {advice}")


def _asked(auth: OAuthSettings, place: str, grant: str, fields: dict[str, str]) -> Token:
    """The server's answer, which is a token or a refusal."""
    import httpx2

    with client(auth, token_endpoint_auth_method=place) as session:
        try:
            if grant == "refresh_token":
                return dict(session.refresh_token(auth.token_url, **fields))
            return dict(session.fetch_token(auth.token_url, grant_type=grant, **fields))
        except session.oauth_error_class as error:
            return {"error": error.error, "error_description": error.description}
        except httpx2.HTTPStatusError as error:
            if error.response.status_code not in (400, 401, 403):
                raise
            return {"error": f"{error.response.status_code} {error.response.reason_phrase}"}


def audience(auth: OAuthSettings) -> dict[str, str]:
    return {"resource": auth.resource} if auth.resource else {}


def client(auth: OAuthSettings, **settings: str) -> Any:
    authlib = require("authlib.integrations.httpx_client", "plugins")
    if auth.authorize_url:
        settings |= {"redirect_uri": auth.redirect_uri, "code_challenge_method": "S256"}
    scope = " ".join(auth.scopes) or None
    return authlib.OAuth2Client(auth.client_id, auth.client_secret(), scope=scope, timeout=_SECONDS, **settings)
