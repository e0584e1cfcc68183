"""What a control daemon was started with, including protocol 3's configuration file."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

NAMESPACE_KEYS = {"pinned_memory_limit", "active_thread_percentage", "client_priority"}
SERVER_KEYS = NAMESPACE_KEYS | {"allowed_devices", "uid", "locality_domains", "namespaces"}
DEFAULT = "default"


@dataclass(frozen=True)
class Endpoint:
    """A directory with a control socket, and what its clients get."""

    directory: Path
    server: str = DEFAULT
    namespace: str = DEFAULT
    shares_context: bool = True
    thread_percentage: int = 0  # 0 leaves it to the client.


@dataclass
class Settings:
    driver_directory: Path
    pipe_directory: Path
    protocol: int
    multiuser: bool
    max_contexts: int
    memacct: bool = False
    declared_servers: list[str] = field(default_factory=list)
    endpoints: list[Endpoint] = field(default_factory=list)

    def configure(self, file: Path | None) -> None:
        config = tomllib.loads(file.read_text()) if file else {}
        features = config.get("features", {})
        sharing = features.get("context-share", {})
        shares = sharing.get("enabled", True)
        top_shares = shares and sharing.get("default_socket", "on") == "on"
        self.memacct = self.protocol == 3 and features.get("memacct", {}).get("enabled", True)
        self.endpoints = [Endpoint(self.pipe_directory, shares_context=top_shares)]
        for name, server in config.get("servers", {}).items():
            if not shares:
                raise ValueError(f"servers.{name} needs the feature context-share")
            self._declare(name, server)

    def _declare(self, name: str, server: dict[str, Any]) -> None:
        _check_keys(f"servers.{name}", server, SERVER_KEYS)
        self.declared_servers.append(name)
        for namespace, own in {DEFAULT: {}, **server.get("namespaces", {})}.items():
            _check_keys(f"servers.{name}.namespaces.{namespace}", own, NAMESPACE_KEYS)
            percentage = int((server | own).get("active_thread_percentage", 0))
            directories = [self.pipe_directory / name / namespace]
            if namespace == DEFAULT:
                directories.append(self.pipe_directory / name)
            self.endpoints += [Endpoint(d, name, namespace, True, percentage) for d in directories]


def _check_keys(where: str, table: dict[str, Any], known: set[str]) -> None:
    if unknown := table.keys() - known:
        raise ValueError(f"unknown key {min(unknown)} in {where}")
