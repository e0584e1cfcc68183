"""Reads how NVIDIA's container toolkit is set up on the host."""

import tomllib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from sublet_statemachine.routes import Toolkit

_CONFIGURATIONS = (  # the GPU Operator's two usual places, and then the packages'
    "usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml",
    "home/kubernetes/bin/nvidia/toolkit/.config/nvidia-container-runtime/config.toml",
    "etc/nvidia-container-runtime/config.toml",
)
_SPECIFICATIONS = ("etc/cdi", "run/cdi")
_MADE_ON_DEMAND = "runtime.nvidia.com/gpu"


def read(host: Path) -> Toolkit:
    """What cannot be read is taken to be as the toolkit comes."""
    settings = _configuration(host)
    runtime = settings.get("nvidia-container-runtime", {})
    kind = runtime.get("modes", {}).get("cdi", {}).get("default-kind", "nvidia.com/gpu")
    return Toolkit(
        settings.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True),
        settings.get("accept-nvidia-visible-devices-as-volume-mounts", False),
        kind if runtime.get("mode") == "cdi" and kind != _MADE_ON_DEMAND else None,
        frozenset(_cdi_devices(host)),
    )


def _configuration(host: Path) -> dict[str, Any]:
    for name in _CONFIGURATIONS:
        with suppress(OSError, ValueError):
            return tomllib.loads((host / name).read_text())
    return {}


def _cdi_devices(host: Path) -> set[str]:
    names: set[str] = set()
    for folder in _SPECIFICATIONS:
        with suppress(OSError):
            for path in (host / folder).iterdir():
                if path.suffix in (".json", ".yaml") and not path.name.startswith("sublet-"):
                    with suppress(OSError):
                        names.update(_defined_in(path, path.stat().st_mtime_ns))
    return names


@lru_cache(256)
def _defined_in(path: Path, _changed_at: int) -> tuple[str, ...]:
    import yaml

    try:
        specification = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return tuple(f"{specification['kind']}={each['name']}" for each in specification["devices"])
    except (yaml.YAMLError, KeyError, TypeError):
        return ()  # the runtime passes over it too
