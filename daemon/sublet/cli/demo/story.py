"""What the demo does and says. Every outcome that it tells of has been checked."""

import time
from itertools import cycle

import click
from rich.console import Console
from rich.text import Text

from sublet.cli.demo.stage import Program, Stage
from sublet_statemachine.sizes import GIB, MIB, format_size

BAR_WIDTH = 64
RETURN_SECONDS = 30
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
            f"to it, and a limit, up to which it may borrow memory that nobody is using. Three "
            f"ordinary CUDA programs will now share {where} GPU of {gpu}{model}."
        )
        web = self._cap()
        job = self._borrow()
        trainer = self._reclaim(job)
        self._return(job, trainer)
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

    def _borrow(self) -> Program:
        self._heading("2. Idle memory is lent")
        request, limit, size = self._sixteenths(2), self._sixteenths(14), self._sixteenths(10)
        job = self._stage.start("job", request, limit)
        self._expect(job.allocate(size), "idle memory was not lent")
        self._say(
            f"job has a request of {format_size(request)} and a limit of {format_size(limit)}. It "
            f"fills {format_size(size)} with data, and so borrows most of that."
        )
        self._show()
        return job

    def _reclaim(self, job: Program) -> Program:
        self._heading("3. The owner gets it back, and the borrower carries on")
        request = self._sixteenths(11)
        trainer = self._stage.start("trainer", request, request)
        self._expect(trainer.allocate(2 * MIB), "the owner could not start")
        free = self._stage.gpu()["free_bytes"]
        size, began = (free // (GIB // 4) + 4) * (GIB // 4), time.monotonic()
        self._expect(trainer.allocate(size), "the owner did not get its memory")
        waited = (time.monotonic() - began) * 1000
        self._say(
            f"trainer arrives with a request of {format_size(request)} and allocates "
            f"{format_size(size)} in one call, when only {format_size(free)} is free. sublet holds "
            f"the call, moves job's coldest memory to the host, and lets it go on. trainer sees no "
            f"error, only an allocation that took {waited:.0f} ms."
        )
        notice = job.notice().partition(" Details:")[0]
        self._expect(self._parked() > 0 and job.has_its_data(), f"job did not carry on: {notice}")
        self._show()
        self._say(
            "job finds its data at the same addresses. It slows down only if it works on the part "
            "that has moved. On its standard error it got:"
        )
        self._say(notice, style="dim")
        return trainer

    def _return(self, job: Program, trainer: Program) -> None:
        self._heading("4. The memory comes back")
        trainer.process.communicate()
        deadline = time.monotonic() + RETURN_SECONDS
        while self._parked() and time.monotonic() < deadline:
            time.sleep(0.05)
        self._expect(not self._parked() and job.has_its_data(), "job's memory did not return")
        self._say("trainer ends, and all of job's data is on the GPU again, unchanged.")
        self._show()

    def _parked(self) -> int:
        return sum(tenant["parked_bytes"] or 0 for tenant in self._stage.gpu()["tenants"])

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
            if parked := tenant["parked_bytes"]:
                line += f"; {format_size(parked)} on the host"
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
