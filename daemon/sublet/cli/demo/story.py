"""What the demo does and says. Every outcome that it tells of has been checked."""

import time
from itertools import cycle

import click
from rich.console import Console
from rich.text import Text

from sublet.cli.demo.stage import Program, Stage
from sublet_statemachine.sizes import GIB, MIB, format_size

BAR_WIDTH = 64
COLOURS = ("cyan", "green", "magenta", "blue")


class Story:
    def __init__(self, stage: Stage, console: Console) -> None:
        self._stage = stage
        self._console = console
        self._colours: dict[str, str] = {}
        self._next_colour = cycle(COLOURS)
        self._gpu = stage.gpu()

    def tell(self, simulated: bool) -> None:
        gpu = format_size(self._gpu["total_bytes"])
        where = "a SIMULATED" if simulated else "a real"
        model = "" if simulated else f" ({self._gpu['model']})"
        self._say(
            f"sublet lets programs share a GPU. Each has a request, which is memory guaranteed "
            f"to it, and a limit, up to which it may borrow memory that nobody is using. Four "
            f"ordinary CUDA programs will now share {where} GPU of {gpu}{model}."
        )
        web = self._cap()
        borrowers = self._borrow()
        self._reclaim(borrowers)
        self._expect(web.allocate(2 * MIB), "web was disturbed")
        self._say("web stayed within its request, so it was never at risk, and is still running.")
        if simulated:
            self._say("The daemon and the processes were real; the GPU and its driver were not.")

    def _cap(self) -> Program:
        self._heading("1. A limit is a hard cap")
        limit, fits, too_much = self._sixteenths(2), self._sixteenths(1), self._sixteenths(3)
        web = self._stage.start("web", limit, limit)
        self._expect(web.allocate(fits), "an allocation within the limit failed")
        self._expect(not web.allocate(too_much), "an allocation over the limit succeeded")
        self._say(
            f"web has a request and a limit of {format_size(limit)}, so it sees a GPU of "
            f"{format_size(web.gpu_size)}. It allocates {format_size(fits)}. Asking for "
            f"{format_size(too_much)} more gives it an out-of-memory error."
        )
        self._show()
        return web

    def _borrow(self) -> dict[str, Program]:
        self._heading("2. Idle memory is lent")
        request, limit, size = self._sixteenths(1), self._sixteenths(12), self._sixteenths(6.75)
        borrowers = {name: self._stage.start(name, request, limit) for name in ("job", "notebook")}
        for program in borrowers.values():
            self._expect(program.allocate(size), "idle memory was not lent")
        self._say(
            f"job and notebook each have a request of {format_size(request)} and a limit of "
            f"{format_size(limit)}. Each allocates {format_size(size)}, most of it borrowed."
        )
        self._show()
        return borrowers

    def _reclaim(self, borrowers: dict[str, Program]) -> None:
        self._heading("3. The owner gets it back")
        request, size = self._sixteenths(11), self._sixteenths(10)
        trainer = self._stage.start("trainer", request, request)
        self._expect(trainer.allocate(2 * MIB), "the owner could not start")
        free, began = self._stage.gpu()["free_bytes"], time.monotonic()
        self._expect(trainer.allocate(size), "the owner did not get its memory")
        waited = (time.monotonic() - began) * 1000
        self._say(
            f"trainer arrives with a request of {format_size(request)} and allocates "
            f"{format_size(size)} in one call, when only {format_size(free)} is free. sublet holds "
            f"the call, ends both borrowers, and lets it go on. trainer sees no error, only an "
            f"allocation that took {waited:.0f} ms."
        )
        self._show()
        for name, program in borrowers.items():
            self._expect(program.process.wait(30) != 0, f"{name} was not ended")
        explanation = borrowers["job"].last_words().partition(" Details:")[0]
        self._say("Each borrower is told why. On its standard error, job got:")
        self._say(explanation, style="dim")

    def _show(self) -> None:
        gpu, bar = self._stage.gpu(), Text("  [")
        legend = []
        for tenant in gpu["tenants"]:
            name, used, borrowed = tenant["name"], tenant["used_bytes"], tenant["borrowed_bytes"]
            if not used:
                continue
            colour = self._colours.get(name) or next(self._next_colour)
            self._colours[name] = colour
            bar.append(name[0].upper() * self._cells(used - borrowed), f"bold {colour}")
            bar.append(name[0] * self._cells(borrowed), colour)
            line = f"   {name[0].upper()}  {name:<9}uses {format_size(used)}"
            line += f", of which {format_size(borrowed)} is borrowed ({name[0]})" * bool(borrowed)
            legend.append(Text(line, colour))
        bar.append("." * (BAR_WIDTH + 3 - len(bar)) + "]")
        free = Text(f"   .  free     {format_size(gpu['free_bytes'])}\n")
        self._console.print(bar, *legend, free, sep="\n")

    def _sixteenths(self, count: float) -> int:
        """In round figures, whatever the size of the GPU."""
        step = GIB // 4
        return int(round(self._gpu["total_bytes"] * count / 16 / step) * step)

    def _cells(self, size: int) -> int:
        return int(size * BAR_WIDTH // self._gpu["capacity_bytes"])

    def _heading(self, text: str) -> None:
        self._console.print(Text(text, "bold"))

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(text, style), end="\n\n")

    def _expect(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise click.ClickException(f"the demo went wrong: {otherwise}")
