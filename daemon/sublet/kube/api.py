"""Requests to the API server, as plain JSON and each with a deadline."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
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


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        self._client: Any = None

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
        async with self._send(method, path, query, timeout, body, content_type) as response:
            answer: Json = json.loads(await response.read())
            return answer

    async def watch(self, path: str, seconds: int, **query: str) -> AsyncGenerator[Json, None]:
        """Ends after `seconds`. A server that has not hung up soon after has gone silent."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        timeout = aiohttp.ClientTimeout(total=seconds * 1.25, connect=REQUEST_SECONDS)
        async with self._send("GET", path, query, timeout) as response:
            while line := await response.content.readline(max_line_length=LARGEST_LINE):
                yield json.loads(line)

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
        try:
            self._client = self._client or await self._connect()
            response = await self._client.call_api(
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
                    raise await self._refusal(response)
                yield response
        except _FAILURES as error:
            if isinstance(error, aiohttp.ClientSSLError):
                await self.close()  # the certificates may have been rotated
            raise ApiError(str(error) or "no answer in time") from error

    async def _refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        text = await response.text(errors="replace")
        if response.status == 401:
            await self.close()  # read the credentials again
        if response.content_type == "application/json":
            text = json.loads(text).get("message", text)
        return ApiError(f"{response.status} {text[:300].strip()}", response.status)

    async def _connect(self) -> Any:
        configuration = client.Configuration()
        if self._kubeconfig:
            await config.load_kube_config(
                str(self._kubeconfig), client_configuration=configuration, persist_config=False
            )
        else:
            config.load_incluster_config(client_configuration=configuration)
        return client.ApiClient(configuration)


_FAILURES = (
    aiohttp.ClientError,
    aiohttp.http.HttpProcessingError,
    config.ConfigException,
    OSError,
    ValueError,
)
