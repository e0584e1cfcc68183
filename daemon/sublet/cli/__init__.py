"""The `sublet` command. Each subcommand imports its heavy dependencies only when it runs."""

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="sublet")
def main() -> None:
    """Share GPUs: cap each tenant's memory, lend what is idle, take it back on demand."""
