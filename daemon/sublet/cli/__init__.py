"""The `sublet` command. Each subcommand imports its heavy dependencies only when it runs."""

import click

from sublet.cli import check, doctor, execute, explain, operate, run, status
from sublet.cli.demo.command import demo


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="sublet")
def main() -> None:
    """Share GPUs: cap each tenant's memory, lend what is idle, take it back on demand."""


for command in (run.run, execute.execute, status.status, demo, check.check, run.withdraw):
    main.add_command(command)
for command in (operate.drain, operate.undrain, operate.pause, operate.resume):
    main.add_command(command)
for command in (explain.explain, doctor.doctor):
    main.add_command(command)
