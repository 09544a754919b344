"""Where an installed plugin stands with its service, as far as that is known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, NamedTuple

from agentnb.base.errors import AgentnbError, GraphError, NodeError
from agentnb.base.secrets import protect
from agentnb.plugins.auth import Auth, Consent, OAuth, Refused, credentials
from agentnb.plugins.auth.tokens import SIGN_IN
from agentnb.plugins.plugin import Plugin
from agentnb.spec.workflow import Workflow

CHECK_SECONDS = 20


class Standing(NamedTuple):
    auth: Auth | None
    """With what the service says of signing in, once it has been asked."""
    tone: Literal["", "good", "bad"] = ""
    said: str = ""
    """The outcome of the last check."""
    refused: bool = False
    consent: Consent | None = None
    secret: int = 0
    """A hash of the secret that was checked."""

    @classmethod
    def of(cls, auth: Auth | None, tone: Literal["", "good", "bad"], said: str, *, refused: bool = False) -> Standing:
        return cls(auth, tone, said, refused, secret=_hash_of_secret(auth))

    @property
    def missing(self) -> str | None:
        """Reads no more than a file of this machine."""
        try:
            missing = self.auth.missing() if self.auth else None
        except AgentnbError as error:
            return str(error)
        # Where a client has no addresses yet, its service is asked for them on signing in.
        if missing == SIGN_IN or (missing and isinstance(self.auth, OAuth) and not self.auth.token_url):
            return "Not signed in."
        return missing and missing.replace(", or sign in with graph.setup()", ", or sign in here")

    @property
    def wants_secret(self) -> bool:
        name = self.auth and self.auth.asks_for
        return bool(name) and (not credentials.is_set(name or "") or self.refused)

    def now(self) -> Standing:
        """Without the outcome of a check, if that was of another secret."""
        return self if self.secret == _hash_of_secret(self.auth) else Standing(self.auth, consent=self.consent)

    @property
    def text(self) -> str:
        if self.tone == "bad":
            return self.said
        return self.missing or self.said or ("Its sign-in has not been checked." if self.auth else "")


def _hash_of_secret(auth: Auth | None) -> int:
    return hash(credentials.secret(name)) if auth and (name := auth.asks_for) else 0


def hasty(plugin: Plugin) -> Plugin:
    """A copy that gives up in time for a person who is watching."""
    return plugin.replace(timeout=min(plugin.timeout, CHECK_SECONDS))


def checked(plugin: Plugin, workflow: Workflow) -> Standing:
    """Reaches the service. Raises `Refused` for a wrong secret, and `GraphError` for wrong settings."""
    plugin, auth = hasty(plugin), plugin.auth
    try:
        auth = plugin.completed_auth(workflow)
        if auth and auth.missing():
            return Standing.of(auth, "", "")
        is_proven = plugin.check_connection(workflow)
    except (Refused, GraphError):
        raise
    except NodeError as error:
        return Standing.of(auth, "bad", f"{'Its sign-in could not be checked. ' * bool(auth)}{error}")
    if auth and not is_proven:
        return Standing.of(auth, "", "Its secret is set. The service gave no way to check it short of a real call.")
    return Standing.of(auth, "good", "Signed in." if auth else "It answers." if is_proven else "")


@contextmanager
def on_trial(secrets: Mapping[str, str]) -> Iterator[None]:
    """Save these secrets, and on an error put back what they replaced."""
    before = {name: credentials.saved(name) for name in secrets}
    try:
        for name, secret in secrets.items():
            credentials.save(name, protect(secret))
            if credentials.secret(name) != secret:
                raise GraphError(f"{name} is set in the environment, which comes first. Change it there.")
        yield
    except BaseException:
        for name, secret in before.items():
            credentials.save(name, secret)
        raise
