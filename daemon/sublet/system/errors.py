"""The error that every layer may raise at start."""


class StartError(Exception):
    """The daemon cannot run. The message names the cause."""
