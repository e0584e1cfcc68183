"""Sizes are integer bytes. This module reads and writes them as people do."""

MIB = 1 << 20
GIB = 1 << 30


def format_size(size: int) -> str:
    if size >= GIB:
        return f"{size / GIB:.2f}".rstrip("0").rstrip(".") + "Gi"
    return f"{-(-size // MIB)}Mi"
