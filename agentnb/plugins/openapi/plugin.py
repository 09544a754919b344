"""The OpenAPI plugin: its settings, its sign-in and its operations."""

from __future__ import annotations

import asyncio
import os
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urljoin

from pydantic import Field, field_validator

from agentnb.base import threads
from agentnb.base.errors import FatalError, GraphError, NodeError
from agentnb.plugins import http_client
from agentnb.plugins.auth import ApiKey, Auth, OAuth
from agentnb.plugins.folders import inside
from agentnb.plugins.openapi import sources, uploads
from agentnb.plugins.openapi.document import Document
from agentnb.plugins.openapi.endpoint import Endpoint
from agentnb.plugins.plugin import PathText
from agentnb.plugins.remote import Remote
from agentnb.plugins.urls import Url, check_url
from agentnb.pycode.code import Parameters
from agentnb.spec.context import Context
from agentnb.spec.operations import Operation
from agentnb.spec.workflow import Workflow

_SIGN_INS = {
    "user_http": "ApiKey(env=...)",
    "service_http": "ApiKey(env=..., level='service')",
    "basic": "Basic(user, password_env=...)",
    "oauth": "OAuth(client_id=...)",
}
_MOST_TRIED = 3


class OpenApi(Remote):
    """A service described by an OpenAPI document. Any method but GET, HEAD and OPTIONS changes the world."""

    kind = "openapi"

    spec: str | dict[str, Any] = Field(description="The document: a file, a URL, or the document itself.")
    base_url: Url | None = Field(default=None, description="In place of the document's first server.")
    uploads: PathText | None = Field(default=None, description="The folder that it may send files from.")

    @field_validator("spec", mode="before")
    @classmethod
    def _check_spec(cls, spec: Any) -> Any:
        if isinstance(spec, os.PathLike):
            return Path(spec).as_posix()
        return check_url(spec) if isinstance(spec, str) and "://" in spec else spec

    @property
    def _url(self) -> str | None:
        return self.spec if isinstance(self.spec, str) and "://" in self.spec else None

    @property
    def _file(self) -> str | None:
        return self.spec if isinstance(self.spec, str) and not self._url else None

    def files(self) -> list[str]:
        return [each for each in (self._file, self.uploads) if each is not None]

    def reach(self) -> str:
        where = self.base_url or f"the service of {self.spec if isinstance(self.spec, str) else 'its own document'}"
        return f"calls {where}" + ("" if self.uploads is None else f" and sends it files from {self.uploads!r}")

    def target(self, workflow: Workflow) -> str:
        return super(OpenApi, self.model_copy(update={"uploads": None})).target(workflow)

    # The document.

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        """The plugin, with its document read now, so that a wrong one is refused at once."""
        made = cls(**fields)
        made.document(Workflow(""))
        return made

    def document(self, workflow: Workflow, within: Path | None = None) -> Document:
        """May reach a server. Raises `GraphError`."""
        try:
            return self._held if self._file is None else sources.from_file(workflow.path(self._file), within)
        except sources.OutsideFolder:
            raise
        except (GraphError, NodeError) as error:
            source = self.spec if isinstance(self.spec, str) else "spec"
            raise GraphError(f"The OpenAPI document {source} cannot be used: {error}") from None

    @property
    def _held(self) -> Document:
        # In Python 3.11 `cached_property` has one lock for all plugins, which a server that hangs would hold.
        if "_held" not in vars(self):
            vars(self)["_held"] = self._read()
        held: Document = vars(self)["_held"]
        return held

    def _read(self) -> Document:
        if isinstance(self.spec, dict):
            return sources.from_data(self.spec)
        return sources.from_url(self.spec, lambda url: threads.submit(self._fetch(url)).result())

    async def _fetch(self, url: str) -> str:
        try:
            async with asyncio.timeout(self.timeout):
                try:
                    return (await http_client.send("GET", url, None, lambda url: None)).text
                except http_client.Unauthorized:
                    return (await http_client.send("GET", url, self.auth)).text
        except TimeoutError:
            raise GraphError(f"it did not arrive within {self.timeout:g} s.") from None

    def _at_hand(self, workflow: Workflow) -> Document | None:
        """The document, if it can be had without the network and without leaving an untrusted file's folder."""
        if self._url and "_held" not in vars(self):
            return None
        try:
            return self.document(workflow, workflow.path("").resolve() if workflow.untrusted else None)
        except sources.OutsideFolder:
            return None

    def operation_names(self, workflow: Workflow) -> list[str] | None:
        return list(document.endpoints) if (document := self._at_hand(workflow)) else None

    def parameters_of(self, operation: str, workflow: Workflow) -> Parameters | None:
        if operation not in (self.known_operations(workflow) or ()):
            return None
        return self.document(workflow).endpoints[operation].parameters

    def problems(self, workflow: Workflow) -> list[str]:
        found = list(super().problems(workflow))
        if not found and (document := self._at_hand(workflow)):
            if not self.auth and (wanted := _SIGN_INS.get(document.sign_in)):
                found.append(f"it needs a sign-in. Give it auth={wanted}.")
            if not all(self._server(each) for each in document.endpoints.values()):
                found.append("its document names no server. Give it base_url=.")
        return found

    # Calling.

    def _server(self, endpoint: Endpoint) -> str | None:
        server = self.base_url or urljoin(self._url or "", endpoint.server)
        return server.rstrip("/") if server.startswith(("http://", "https://")) else None

    def completed_auth(self, workflow: Workflow) -> Auth | None:
        auth = self.auth
        if isinstance(auth, ApiKey) and not auth.header and not auth.query:
            return auth.replace(**self.document(workflow).key_place)
        if isinstance(auth, OAuth) and not auth.token_url:
            document = self.document(workflow)
            base = next(filter(None, map(self._server, document.endpoints.values())), "")
            urls = document.oauth_urls(as_service=bool(auth.client_secret_env) and not auth.authorize_url)
            return auth.replace(
                **{name: urljoin(f"{base}/", url) for name, url in urls.items() if not getattr(auth, name)}
            )
        return auth

    def check_connection(self, workflow: Workflow) -> bool:
        document, auth = self.document(workflow), self.completed_auth(workflow)
        if problems := self.problems(workflow):
            raise GraphError(*problems)
        reads = [each for each in document.endpoints.values() if each.method == "GET"]
        reads.sort(key=lambda each: len(each.schema["required"]))
        # The first operations are often public ones, such as a health check.
        tried = [*reads[: _MOST_TRIED - 1], *reads[_MOST_TRIED - 1 :][-1:]]
        urls = [f"{self._server(each)}{each.any_path}" for each in tried]
        return auth is not None and http_client.accepts(auth, urls, self.timeout)

    async def operations(self, context: Context) -> list[Operation]:
        document = await context.blocking(self.document, context.workflow)
        auth = await context.blocking(self.completed_auth, context.workflow)
        folder = None if self.uploads is None else context.workflow.path(self.uploads).resolve()
        return [self._operation(name, endpoint, auth, folder) for name, endpoint in document.endpoints.items()]

    def _operation(self, name: str, endpoint: Endpoint, auth: Auth | None, folder: Path | None) -> Operation:
        paths = ", ".join(endpoint.file_arguments) if folder else ""
        return Operation(
            name,
            f"{endpoint.description} In {paths}, give a file by its path.".strip() if paths else endpoint.description,
            endpoint.schema,
            partial(self._call, endpoint, auth, folder),
            effects=endpoint.method not in http_client.SAFE_METHODS and not self.only_reads(name),
            parse=endpoint.checked,
            sets=endpoint.sets,
            attached=partial(uploads.fingerprint, folder, endpoint) if folder and paths else None,
        )

    async def _call(self, endpoint: Endpoint, auth: Auth | None, folder: Path | None, arguments: dict[str, Any]) -> Any:
        if not (server := self._server(endpoint)):
            raise FatalError(f"The document of the plugin {self.name!r} names no server. Give it base_url=.")
        opened = partial(uploads.from_folder, folder) if folder else partial(uploads.from_text, self.context)
        if folder and endpoint.file_arguments:
            for file in endpoint.file_texts(arguments):
                self.context.depends_on(inside(folder, file))
            path, parts = await threads.in_thread(endpoint.request, arguments, opened)
        else:
            path, parts = endpoint.request(arguments, opened)
        return http_client.value_of(await http_client.send(endpoint.method, server + path, auth, **parts))
