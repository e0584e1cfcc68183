"""Requests to the API server, as plain JSON and each with a deadline."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import aiohttp

from sublet.system.imports import lazily

# Its classes for every kind of object would be a quarter of the daemon's memory.
with lazily(*(f"kubernetes_asyncio{part}" for part in ("", ".client", ".client.models"))):
    from kubernetes_asyncio import client, config

REQUEST_SECONDS = 10
LARGEST_LINE = 16 << 20
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
MERGE = "application/merge-patch+json"

Json = dict[str, Any]


class ApiError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status in (0, 401, 429) or self.status >= 500


class GarbledError(ApiError):
    """The answer was not what an API server sends."""


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        self._client: Any = None
        self._requests: Counter[Any] = Counter()  # in flight, by client
        self._connecting = asyncio.Lock()

    async def close(self) -> None:
        stale, self._client = self._client, None
        if stale:
            await stale.close()

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        content_type: str = "application/json",
        **query: str,
    ) -> Json:
        timeout = aiohttp.ClientTimeout(total=REQUEST_SECONDS)

        async def once() -> Json:
            async with self._send(method, path, query, timeout, body, content_type) as response:
                return _parse(await response.read())

        try:
            return await once()
        except ApiError as error:
            if error.status != 401:
                raise
        return await once()  # with the credentials read anew, since tokens are rotated

    async def watch(self, path: str, seconds: int, **query: str) -> AsyncGenerator[Json, None]:
        """Ends after `seconds`. A server that has not hung up soon after has gone silent."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        timeout = aiohttp.ClientTimeout(total=seconds * 1.25, connect=REQUEST_SECONDS)
        async with self._send("GET", path, query, timeout) as response:
            rest = bytearray()
            async for chunk in response.content.iter_any():  # aiohttp's own lines are too short
                *ends, start = chunk.split(b"\n")
                for end in ends:
                    yield _parse(bytes(rest + end))
                    rest.clear()
                rest += start
                if len(rest) > LARGEST_LINE:
                    raise GarbledError(f"an event of more than {LARGEST_LINE >> 20} MiB")
            if rest:
                raise ApiError("the response was cut off")

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        timeout: aiohttp.ClientTimeout,
        body: Json | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        connection = await self._connect()
        self._requests[connection] += 1
        try:
            response = await connection.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=timeout,
            )
            async with response:
                if response.status >= 300:
                    refusal = await _refusal(response)
                    if refusal.status == 401:
                        self._retire(connection)
                    raise refusal
                yield response
        except _FAILURES as error:
            if isinstance(error, aiohttp.ClientOSError):  # TLS failures too
                self._retire(connection)
            raise ApiError(str(error) or "no answer in time") from error
        finally:
            self._requests -= Counter([connection])
            # Closed under a watch, a client leaves it waiting in silence until its deadline.
            if connection is not self._client and connection not in self._requests:
                await connection.close()

    def _retire(self, connection: Any) -> None:
        """The token, the certificates or the server's address may have been replaced."""
        if connection is self._client:
            self._client = None

    async def _connect(self) -> Any:
        try:
            async with asyncio.timeout(REQUEST_SECONDS), self._connecting:
                self._client = self._client or client.ApiClient(await self._configuration())
                return self._client
        except Exception as error:  # a half-written file fails in all manner of ways
            # Not the error's text: YAML's quotes the file, token included.
            plain = isinstance(error, config.ConfigException | OSError) and str(error)
            raise ApiError(
                f"cannot read the credentials: {plain or type(error).__name__}"
            ) from None

    async def _configuration(self) -> client.Configuration:
        configuration = client.Configuration()
        if self._kubeconfig:
            await config.load_kube_config(
                str(self._kubeconfig), client_configuration=configuration, persist_config=False
            )
        else:
            config.load_incluster_config(client_configuration=configuration)
        return configuration


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _parse(text: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(answer := json.loads(text), dict):
            return answer
    raise GarbledError(f"the answer is no JSON object: {text[:100]!r}")


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    body = await response.read()
    text = body.decode(errors="replace")
    with suppress(GarbledError):
        text = str(_parse(body).get("message", text))
    return ApiError(f"{response.status} {text[:300].strip()}", response.status)


_FAILURES = (
    aiohttp.ClientError,
    aiohttp.http.HttpProcessingError,
    config.ConfigException,
    OSError,
    ValueError,
)
