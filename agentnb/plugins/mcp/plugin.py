"""The MCP plugin: its settings, its sign-in and its operations."""

from __future__ import annotations

import base64
import json
import os
import re
import shlex
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from agentnb.base import threads
from agentnb.base.errors import FatalError, GraphError, brief, require
from agentnb.base.secrets import is_secret_name, protect
from agentnb.plugins.auth import ApiKey, Auth, OAuth, credentials
from agentnb.plugins.mcp.sessions import Connection, Server
from agentnb.plugins.remote import Remote
from agentnb.plugins.urls import Url
from agentnb.spec.context import Context
from agentnb.spec.operations import Operation, ToolError
from agentnb.spec.workflow import Workflow
from agentnb.values.codec import digest

_FROM_ENVIRONMENT = "env:"
_WITH_PASSWORD = re.compile(r"://[^/:@]*:[^/@]+@")


class Mcp(Remote):
    """An MCP server. A tool changes the world unless the server marks it as read-only."""

    kind = "mcp"

    command: tuple[str, ...] | None = Field(
        default=None, min_length=1, description="The program and its arguments. `env:NAME` is a secret."
    )
    url: Url | None = Field(default=None, description="The address of a server that speaks streamable HTTP or SSE.")
    env: dict[str, str] = Field(
        default={}, description="Variables for the command: a value, or `env:NAME` for a secret."
    )

    @field_validator("command", mode="before")
    @classmethod
    def _split_command(cls, command: Any) -> Any:
        if isinstance(command, str):
            return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        return [str(part) for part in command] if isinstance(command, list | tuple) else command

    @field_validator("env", mode="before")
    @classmethod
    def _read_env(cls, env: Any) -> Any:
        if isinstance(env, str | list | tuple):
            return {name: f"{_FROM_ENVIRONMENT}{name}" for name in ([env] if isinstance(env, str) else env)}
        return env

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command= or url=")
        if self.command and self.auth and not isinstance(self.auth, ApiKey):
            raise ValueError("a command gets its secrets as variables: give auth=ApiKey(env=...) or env=[...]")
        if self.url and self.env:
            raise ValueError("env is for a command. A server at a url signs in with auth=")
        return self

    @model_validator(mode="after")
    def _check_no_secret(self) -> Self:
        words = [each for part in self.command or () for each in (part.split("=", 1) if part[:1] == "-" else [part])]
        options = [(name.strip("-"), value) for name, value in pairwise(words) if name[:1] == "-" != value[:1]]
        for name, value in (*self.env.items(), *options, *(("an address", word) for word in words)):
            secret = is_secret_name(name.replace("-", "_")) and not value.startswith(_FROM_ENVIRONMENT)
            if secret or _WITH_PASSWORD.search(value):
                raise ValueError(
                    f"the secret in {name} would be stored and shown. Put it in an environment variable, and write "
                    "env:NAME in its place"
                )
        return self

    def reach(self) -> str:
        named = (value for value in self.env.values() if value.startswith(_FROM_ENVIRONMENT))
        secrets = "".join(f", with the secret {name.removeprefix(_FROM_ENVIRONMENT)}" for name in named)
        return f"runs `{shlex.join(self.command)}`{secrets}" if self.command else f"calls the MCP server at {self.url}"

    def files(self) -> list[str]:
        return [part for part in (self.command or ())[1:] if part.endswith((".py", ".js"))]

    def operation_names(self, workflow: Workflow) -> None:
        return None

    # Signing in.

    def _resolved(self, written: str) -> str:
        if not (found := re.fullmatch(rf"(-[\w-]+=)?{_FROM_ENVIRONMENT}(\w+)", written)):
            return written
        if not (value := credentials.secret(found[2])):
            raise FatalError(f"The plugin {self.name!r} needs the environment variable {found[2]}. Set it.")
        return (found[1] or "") + value

    def _environment(self) -> dict[str, str]:
        found = {name: self._resolved(value) for name, value in self.env.items()}
        if self.command and isinstance(self.auth, ApiKey):
            found[self.auth.env] = self.auth.key() or ""
        return found

    def completed_auth(self, workflow: Workflow) -> Auth | None:
        auth = self.auth
        # A secret goes only where its owner says, never where a server would like it.
        if not isinstance(auth, OAuth) or auth.token_url or auth.client_secret_env:
            return auth
        name = "mcp " + digest([self.url, auth.dump()])
        if not (found := credentials.saved(name)):
            credentials.save(name, found := threads.submit(self._discover(auth)).result())
        return auth.replace(**found)

    async def _discover(self, auth: OAuth) -> dict[str, Any]:
        """Ask the server where to sign in and, without a `client_id`, register there."""
        oauth = await threads.in_thread(require, "mcp.client.oauth", "plugins")
        # A path for each server, so that one cannot be handed another's code.
        redirect = auth.redirect_uri if auth.client_id else f"{auth.redirect_uri}/{digest(self.url)[:8]}"
        settings = oauth.ServerSettings(redirect_uri=redirect, allow_fixed_redirect_uri=True)
        steps = oauth.OAuthSteps()
        step = oauth.StepContext(server_url=self.url, settings=settings, client_name="agentnb")
        try:
            discovery = await steps.discover(step)
            server, scopes = discovery.authorization_server, list(auth.scopes or discovery.scopes)
            client = None if auth.client_id else await steps.get_client(step, discovery, scopes)
        except oauth.OAuthError as error:
            advice = "Give its OAuth a client_id, a token_url and an authorize_url"
            raise GraphError(f"{self.url} does not say how to sign in ({brief(error, 200)}). {advice}.") from None
        found = {"token_url": server.token_endpoint, "authorize_url": server.authorization_endpoint, "scopes": scopes}
        found |= {"resource": discovery.resource, "redirect_uri": redirect}
        if client and client.client_secret:
            found["client_secret_env"] = name = f"MCP_{digest([self.url, client.client_id])[:8].upper()}_SECRET"
            await threads.in_thread(credentials.save, name, protect(client.client_secret))
        return found | ({"client_id": client.client_id} if client else {})

    # Calling.

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self.name)

    def _server(self, workflow: Workflow) -> Server:
        require("mcp", "plugins")
        auth = self.completed_auth(workflow) if self.url else None
        command = self.command and tuple(map(self._resolved, self.command))
        return Server(command, self.url, workflow.path(""), self._environment(), auth, self.timeout)

    def check_connection(self, workflow: Workflow) -> bool:
        server = self._server(workflow)
        try:
            threads.submit(self._connection.tools(server)).result()
        except FatalError as error:
            if self.url:
                raise
            absent = [name for name in self.files() if not workflow.path(name).is_file()]
            raise GraphError(f"There is no script {absent[0]!r}." if absent else str(error)) from None
        # A command is only handed its key. Whether that is right shows when a tool uses it.
        return not (self.command and self.auth)

    async def operations(self, context: Context) -> list[Operation]:
        server = await context.blocking(self._server, context.workflow)
        return [
            Operation(
                tool.name,
                tool.description or "",
                tool.input_schema,
                partial(self._call, server, tool.name),
                effects=not (tool.annotations and tool.annotations.read_only_hint) and not self.only_reads(tool.name),
            )
            for tool in await self._connection.tools(server)
        ]

    async def _call(self, server: Server, tool: str, arguments: dict[str, Any]) -> Any:
        result = await self._connection.call(server, tool, arguments)
        if result.is_error:
            raise ToolError(
                brief(" ".join(getattr(block, "text", "") for block in result.content), 2000) or "It failed."
            )
        if (data := result.structured_content) is not None:
            # The SDK's servers wrap whatever is not an object.
            return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
        values = [_value_of(block) for block in result.content]
        return values[0] if len(values) == 1 else values


def _value_of(block: Any) -> Any:
    content = getattr(block, "resource", block)
    if (text := getattr(content, "text", None)) is not None:
        try:
            return json.loads(text) if text.startswith(("{", "[")) else text
        except ValueError:
            return text
    data = getattr(content, "data", None) or getattr(content, "blob", None)
    return base64.b64decode(data) if data else content.model_dump(mode="json", exclude_none=True)
