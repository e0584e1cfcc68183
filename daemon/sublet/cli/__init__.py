"""The `sublet` command. A subcommand is imported only when it is wanted, so each starts soon."""

from pkgutil import resolve_name

import click

_COMMANDS = {
    "check": "check:check",
    "demo": "demo.command:demo",
    "device": "device:device",
    "device-hook": "device:device_hook",
    "doctor": "doctor:doctor",
    "drain": "operate:drain",
    "exec": "execute:execute",
    "explain": "explain:explain",
    "pause": "operate:pause",
    "report": "report:report",
    "resume": "operate:resume",
    "run": "run:run",
    "status": "status:status",
    "undrain": "operate:undrain",
    "withdraw": "run:withdraw",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name, all are loaded, since click suggests from those.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            self.add_command(resolve_name(f"{__name__}.{_COMMANDS[name]}"), name)
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="sublet")
def main() -> None:
    """Share GPUs: cap each tenant's memory, lend what is idle, take it back on demand."""
