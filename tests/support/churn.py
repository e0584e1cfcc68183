"""A tenant that allocates all the time, to show that a disturbance does not reach it."""

from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually


class Churner:
    """Give it a worker whose request and limit are both 2Gi."""

    SIZE = 2 * GIB

    def __init__(self, worker):
        self.worker = worker.holding(GIB)
        worker.churn(64 * MIB)

    def check(self):
        """It is still allocating, has never been refused, and is still capped."""
        before = self._results().get(str(OK), 0)
        eventually(lambda: self._results().get(str(OK), 0) > before)
        assert list(self._results()) == [str(OK)]
        assert self.worker.plain(GIB) == OUT_OF_MEMORY

    def _results(self):
        return self.worker.evaluate("dict(churned)")
