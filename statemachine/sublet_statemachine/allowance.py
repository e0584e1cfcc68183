"""What one unprivileged user may ask for."""

from dataclasses import dataclass

from sublet_statemachine.fraction import Fraction, RefusedError
from sublet_statemachine.sizes import format_size

MOST_TENANTS = 128  # each costs the daemon descriptors, pages and time


@dataclass(frozen=True)
class Commitment:
    """What is guaranteed to a user's tenants in all, over all GPUs."""

    tenants: int = 0
    request: int = 0
    compute_request: int = 0

    def plus(self, fraction: Fraction) -> "Commitment":
        gpus = len(fraction.uuids) or 1
        return Commitment(
            self.tenants + 1,
            self.request + gpus * fraction.request,
            self.compute_request + gpus * fraction.compute.request,
        )


@dataclass(frozen=True)
class Allowance:
    request: int | None = None
    compute_request: int = 100

    def check(self, fraction: Fraction, before: Commitment) -> None:
        after = before.plus(fraction)
        if after.tenants > MOST_TENANTS:
            raise RefusedError(
                f"over your allowance: one user may have {MOST_TENANTS} tenants; end one first"
            )
        if self.request is not None and after.request > self.request:
            raise RefusedError(
                f"over your allowance: your requests would come to {format_size(after.request)}, "
                f"and one user may have {format_size(self.request)}; lower the request and borrow "
                "the rest with --limit, or ask the administrator to raise --user-request"
            )
        if after.compute_request > self.compute_request:
            raise RefusedError(
                f"over your allowance: your compute requests would come to {after.compute_request}"
                f"%, and one user may have {self.compute_request}%; lower it, or ask the "
                "administrator to raise --user-compute-request"
            )


def check_priority(priority: int) -> None:
    if priority > 0:
        raise RefusedError("only root may give a priority above 0; use 0, or less to go first")
