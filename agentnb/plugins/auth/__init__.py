"""Ways to sign in. Each holds the names of its secrets, never their values."""

from agentnb.plugins.auth.consent import Consent
from agentnb.plugins.auth.credentials import Refused
from agentnb.plugins.auth.field import AuthField
from agentnb.plugins.auth.keys import ApiKey, Basic
from agentnb.plugins.auth.oauth import OAuth
from agentnb.plugins.auth.scheme import Auth, Proof

__all__ = ["ApiKey", "Auth", "AuthField", "Basic", "Consent", "OAuth", "Proof", "Refused"]
