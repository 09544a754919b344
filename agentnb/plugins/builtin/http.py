"""Requests to the hosts that the user lists."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from agentnb.base.errors import listing
from agentnb.plugins.auth import ApiKey, Basic, OAuth
from agentnb.plugins.plugin import Plugin, ToolNames
from agentnb.plugins.urls import is_loopback
from agentnb.spec.operations import ToolError
from agentnb.spec.workflow import Workflow
from agentnb.values.plain import as_json

if TYPE_CHECKING:
    import httpx2

_HOST = re.compile(r"(?:https?://)?(?P<name>(?:\*\.)?[\w.-]+|\[[0-9a-f:]+\])(?::(?P<port>\d+))?/?")


class Http(Plugin):
    """Fetches from and posts to the listed hosts, and no others."""

    kind = "http"
    sign_ins = (ApiKey, Basic, OAuth)

    hosts: ToolNames = Field(min_length=1, description="Such as example.org, *.example.org or localhost:8000.")

    @field_validator("hosts")
    @classmethod
    def _check_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if not all(_HOST.fullmatch(host.lower()) for host in hosts):
            raise ValueError("expected hosts such as example.org, *.example.org or localhost:8000, without a path")
        return hosts

    def reach(self) -> str:
        return f"sends requests to {listing(self.hosts)}"

    def target(self, workflow: Workflow) -> str:
        return ""  # The address is among the arguments.

    def hint(self) -> str:
        return f"Only these hosts: {', '.join(self.hosts)}."

    def check_connection(self, workflow: Workflow) -> bool:
        from agentnb.plugins import http_client

        homes = [_home(host.lower()) for host in self.hosts if "*" not in host]
        return self.auth is not None and http_client.accepts(self.auth, homes, self.timeout)

    @Plugin.operation()
    async def get(self, url: str, params: dict[str, Any] | None = None) -> Any:
        """Fetch a web address. `params` are added to its query."""
        return await self._send("GET", url, params=as_json(params))

    @Plugin.operation(effects=True)
    async def post(self, url: str, body: Any = None) -> Any:
        """Post to a web address. The `body` is sent as JSON, unless it is text."""
        return await self._send("POST", url, **{"content": body} if isinstance(body, str) else {"json": as_json(body)})

    async def _send(self, method: str, url: str, **parts: Any) -> Any:
        from agentnb.plugins import http_client

        try:
            return http_client.value_of(await http_client.send(method, url.strip(), self.auth, self._refusal, **parts))
        except http_client.Unauthorized as error:
            if self.auth:
                raise
            raise ToolError(str(error), untouched=True) from None

    def _refusal(self, url: httpx2.URL) -> str | None:
        if url.scheme not in ("http", "https"):
            return "An address starts with http:// or https://."
        port = url.port or (443 if url.scheme == "https" else 80)
        for found in filter(None, (_HOST.fullmatch(host.lower()) for host in self.hosts)):
            name = found["name"].strip("[]")
            fits = url.host.endswith(name[1:]) if name.startswith("*.") else url.host == name
            secure_enough = url.scheme == "https" or not found[0].startswith("https://")
            if fits and secure_enough and int(found["port"] or port) == port:
                return None
        return f"{url.scheme}://{url.netloc.decode()} is not among the allowed hosts: {listing(self.hosts)}."


def _home(host: str) -> str:
    """Unless told otherwise, a key leaves the machine only encrypted."""
    found = _HOST.fullmatch(host)
    return (
        host if "://" in host else f"{'http' if found and is_loopback(found['name'].strip('[]')) else 'https'}://{host}"
    )
