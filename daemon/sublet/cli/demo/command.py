"""The command. It imports the rest only when it runs."""

import shutil

import click


@click.command()
@click.option("--simulate", is_flag=True, help="Leave real GPUs alone, even idle ones.")
def demo(simulate: bool) -> None:
    """Show a cap, borrowing, and a reclaim that the borrower lives through.

    It uses a real GPU if one is idle, and otherwise a simulated one.
    """
    from rich.console import Console

    from sublet.cli.demo.stage import idle_gpu, set_stage
    from sublet.cli.demo.story import Story

    uuid = None if simulate else idle_gpu()
    console = Console(width=min(80, shutil.get_terminal_size().columns))
    with set_stage(uuid) as stage:
        Story(stage, console).tell(simulated=uuid is None)
