"""The `sublet` command. Each subcommand imports its heavy dependencies only when it runs."""

import click

from sublet.cli import check, device, doctor, execute, explain, operate, report, run, status
from sublet.cli.demo.command import demo


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="sublet")
def main() -> None:
    """Share GPUs: cap each tenant's memory, lend what is idle, take it back on demand."""


for command in (run.run, execute.execute, status.status, demo, check.check, run.withdraw):
    main.add_command(command)
for command in (operate.drain, operate.undrain, operate.pause, operate.resume):
    main.add_command(command)
for command in (explain.explain, report.report, doctor.doctor, device.device, device.device_hook):
    main.add_command(command)
