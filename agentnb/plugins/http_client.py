"""One HTTP request for a tool: signed in, bounded in size, and with every redirect checked."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from agentnb.base import threads
from agentnb.base.errors import NodeError, brief
from agentnb.plugins.auth import Auth, OAuth, Proof, Refused
from agentnb.spec.operations import RESULT_BYTES, ToolError, oversized

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_REDIRECTS = 10
_TURNED_AWAY = (401, 403)


class SignedIn(httpx2.Auth):
    def __init__(self, auth: Auth) -> None:
        self._auth = auth

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        proof = await threads.in_thread(self._auth.proof)
        response = yield _with(proof, request)
        # A request that was turned away did nothing, so sending it again is safe whatever its method.
        if response.status_code == 401 and (fresh := await threads.in_thread(self._auth.proof, proof)) != proof:
            yield _with(fresh, request)


def _with(proof: Proof, request: httpx2.Request) -> httpx2.Request:
    request.headers.update(proof.headers)
    if proof.query:
        request.url = request.url.copy_merge_params(proof.query)
    return request


class Unauthorized(Refused):
    def __init__(self, origin: str, auth: Auth | None) -> None:
        if auth is None:
            advice = "It needs a sign-in: give the plugin auth=ApiKey(env=...), Basic(...) or OAuth(...)."
        else:
            advice = f"Check {getattr(auth, 'env', None) or auth.asks_for or 'the scopes, and sign in again'}."
        super().__init__(f"{origin} answered 401, Unauthorized. {advice}")


@cache
def _client() -> httpx2.AsyncClient:
    """Shared for its connections. It keeps no cookies, so plugins cannot meet through it."""
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    client = httpx2.AsyncClient(cookies=no_cookies, timeout=httpx2.Timeout(None, connect=10))
    threads.at_exit(client.aclose)
    return client


def origin_of(url: httpx2.URL | str) -> str:
    parsed = httpx2.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


async def send(
    method: str, url: str, auth: Auth | None, allows: Callable[[httpx2.URL], str | None] | None = None, **parts: Any
) -> httpx2.Response:
    """The successful response, read whole. `parts` are those of `httpx2.Request`.

    `allows` says why an address is refused; without it, redirects stay with the first server. Credentials go to
    the first server only.
    """
    client = await threads.in_thread(_client)
    try:
        query = parts.pop("params", None)  # Given to the library, they would replace the address's own.
        request = client.build_request(method, httpx2.URL(url).copy_merge_params(query) if query else url, **parts)
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"That is not a valid address: {brief(error)}", untouched=True) from None
    home = origin_of(request.url)
    for redirects in range(_REDIRECTS + 1):
        untouched = method in SAFE_METHODS or not redirects
        at_home = origin_of(request.url) == home
        if refusal := allows(request.url) if allows else None if at_home else f"{origin_of(request.url)} is elsewhere.":
            raise ToolError(f"A redirect was not followed: {refusal}" if redirects else refusal, untouched=untouched)
        response = await _exchange(client, request, auth if at_home else None, untouched)
        if not response.next_request:
            break
        # Built afresh, since the library would carry a key in a header of its own to any host.
        then = response.next_request
        same = parts if then.method == method and method not in SAFE_METHODS else {"headers": parts.get("headers")}
        request = client.build_request(then.method, then.url, **same)
    else:
        raise ToolError(f"{home} redirected more than {_REDIRECTS} times.", untouched=method in SAFE_METHODS)
    if response.status_code == 401 and untouched:
        raise Unauthorized(origin_of(request.url), auth)
    if not response.is_success:
        said = f"The server answered {response.status_code}: {brief(response.text or response.reason_phrase, 1000)}"
        raise ToolError(said, untouched=untouched and response.is_client_error)
    return response


def accepts(auth: Auth, urls: Sequence[str], seconds: float) -> bool:
    """Whether one of these addresses turns a stranger away and lets `auth` in. Raises `Refused` for a wrong one.

    A page that anybody may read proves nothing. An OAuth token is proof already, since its provider gave it.
    """

    async def status(url: str, auth: Auth | None) -> int:
        client = await threads.in_thread(_client)
        return (await _exchange(client, client.build_request("GET", url), auth, untouched=True)).status_code

    async def tried() -> bool:
        for url in urls:
            stranger, ours = await status(url, None), await status(url, auth)
            if ours == 401:
                raise Unauthorized(origin_of(url), auth)
            if stranger in _TURNED_AWAY and ours not in (*_TURNED_AWAY, 429) and ours < 500:
                return True
        return False

    if isinstance(auth, OAuth):
        return bool(auth.proof())
    try:
        return threads.submit(asyncio.wait_for(tried(), seconds)).result()
    except TimeoutError:
        raise NodeError(f"{origin_of(urls[0])} did not answer within {seconds:g} s.") from None


async def _exchange(
    client: httpx2.AsyncClient, request: httpx2.Request, auth: Auth | None, untouched: bool
) -> httpx2.Response:
    origin, body = origin_of(request.url), bytearray()
    try:
        response = await client.send(request, auth=SignedIn(auth) if auth else None, stream=True)
        try:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > RESULT_BYTES:
                    raise oversized(origin)
        finally:
            await response.aclose()
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.UnsupportedProtocol) as error:
        raise ToolError(f"Cannot connect to {origin}: {brief(error) or 'no answer'}", untouched=untouched) from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NodeError(f"The connection to {origin} broke: {brief(error) or type(error).__name__}") from None
    kind = {"content-type": response.headers.get("content-type", "")}
    whole = httpx2.Response(response.status_code, headers=kind, content=bytes(body), request=request)
    whole.next_request = response.next_request
    return whole


def value_of(response: httpx2.Response) -> Any:
    """JSON as data, text as text, and anything else as bytes."""
    kind = response.headers["content-type"].lower()
    if not response.content:
        return {"status": response.status_code}
    if "json" in kind:
        try:
            return json.loads(response.content)
        except (ValueError, RecursionError):
            return response.text
    return response.text if not kind or any(each in kind for each in ("text", "xml", "yaml")) else response.content
