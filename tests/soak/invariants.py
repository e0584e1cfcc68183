"""What always holds, by the numbers that docs/architecture.md gives them.

Those that need a fault are checked by the step of steps.py that provokes it: 7, 8, 9, 11 and 12.
"""

import json
import re
import time
from collections import Counter

from soak.model import CONTEXT, ENDED, GPUS, ROUNDING
from support import OK, OUT_OF_MEMORY, eventually

CLAIM_SECONDS = 30
LATELY = 2  # a deed is reported a moment after its cause was last seen
HARM = "Spilled", "Suspended", "Reclaimed"
# The only reasons for which a step of the ladder may be passed over.
HINDRANCES = re.compile(
    "of its memory can move|client of MPS|host.budget|host memory|failed a moment ago"
)


class Watch:
    def __init__(self, daemon, tenants, witness):
        self.daemon, self.tenants, self.witness = daemon, tenants, witness
        self.tally, self.began = Counter(), time.monotonic()
        self._log = (daemon.folder / "log").open()
        self._known, self._fell_back = {}, Counter()
        self.look()

    def close(self):
        self._log.close()

    def processes(self):
        return [process for tenant in self.tenants for process in tenant.processes]

    def look(self):
        self.status = self.daemon.status()["gpus"]
        self.rows = [dict(self.witness.nvml_rows(gpu)) for gpu in GPUS]
        self.shown = {(t["name"], g["index"]): t for g in self.status for t in g["tenants"]}
        for tenant in self.tenants:
            self._known[tenant.name] = tenant
            for process in tenant.processes:
                suspended = self.shown[tenant.name, process.gpu]["suspended_pids"]
                process.is_suspended = process.worker.pid in suspended
            self.mark(tenant)

    def _parked(self, tenant, gpu):
        return self.shown.get((tenant.name, gpu), {}).get("parked_bytes") or 0

    def most_held(self, tenant, gpu):
        """Also while memory is on its way, and so in neither figure."""
        counted = tenant.used(gpu, self.rows) + self._parked(tenant, gpu)
        known = tenant.live(gpu) + CONTEXT * len(tenant.on(gpu))
        return max(counted, known) + tenant.asked(gpu)

    def mark(self, tenant):
        for gpu in tenant.gpus:
            if self.most_held(tenant, gpu) > tenant.request:
                tenant.borrowed_at[gpu] = time.monotonic()
            is_parked = self._parked(tenant, gpu) or any(p.is_suspended for p in tenant.processes)
            if is_parked or (tenant.asked(gpu) and tenant.live(gpu) < tenant.request):
                tenant.could_claim_at[gpu] = time.monotonic()

    def results_allowed(self, tenant, gpu, size):
        """1, 2 and 5: over the limit it is refused, and within the request it never is."""
        if tenant.live(gpu) + size > tenant.limit:
            return (OUT_OF_MEMORY,)
        if self.most_held(tenant, gpu) + size + ROUNDING <= tenant.request:
            return (OK,)
        return OK, OUT_OF_MEMORY

    def judge(self, process, result):
        call, process.call = process.call, None
        if result in ENDED:
            assert process.worker.exits(), ("lost its memory and lives", process)
            return
        assert result in call.allowed, (result, call, process, process.tenant)
        if call.adds and result == OK and call.expression.startswith("take"):
            process.blocks.append(call.adds)
        self.tally["refused"] += result == OUT_OF_MEMORY

    def check_waiting(self, process):
        """7: no claim or gate waits without a deadline."""
        if process.is_suspended:
            process.call.sent_at = time.monotonic()
        assert time.monotonic() - process.call.sent_at < CLAIM_SECONDS + 10, process

    def check_state(self):
        """1 and 6."""
        for tenant in self.tenants:
            assert not tenant.parent.exits(0), tenant
            for gpu in tenant.gpus:
                assert tenant.used(gpu, self.rows) <= tenant.limit, (tenant, self.rows)
                assert self.status[gpu]["state"] == tenant.mode

    def check_figures(self):
        """The daemon shows what the driver says."""

        def agree():
            self.look()
            return all(
                self.shown[tenant.name, gpu]["used_bytes"] == tenant.used(gpu, self.rows)
                for tenant in self.tenants
                for gpu in tenant.gpus
            )

        eventually(agree)

    def check_ended(self, process):
        """3, 4 and 10, for a process that the soak did not end."""
        self.check_notices()
        tenant = process.tenant
        self._check_victim(tenant, process.gpu)
        claimants = (each for each in self.tenants if each is not tenant)
        assert any(self._lately(each.could_claim_at[process.gpu]) for each in claimants), tenant
        if tenant.action != "terminate":
            eventually(lambda: self._has_fallen_back(tenant))
        self.tally["ended"] += 1

    def _has_fallen_back(self, tenant):
        self.check_notices()
        return self._fell_back[tenant.name, "suspend"]

    def check_notices(self):
        """2, 3, 4 and 10. Returns how many tell of harm."""
        lines = (json.loads(line) for line in self._log.readlines() if line.endswith("}\n"))
        harm = 0
        for notice in (line for line in lines if line.get("reason")):
            reason, text = notice["reason"], notice["message"]
            tenant = self._known.get(notice.get("tenant"))
            self.tally[reason] += 1
            assert reason not in ("OverLimit", "MpsFault", "NotResumed", "ReclaimFailed"), text
            if reason == "FellBack" and tenant in self.tenants:
                is_gone = "has ended" in text and self._lately(tenant.killed_at)
                assert tenant.is_vandal or is_gone or HINDRANCES.search(text), text
                self._fell_back[tenant.name, text.split()[2]] += 1
            if reason in HARM:
                gpu, claimant = re.search(r"of GPU (\d).*, and (\S+) needed", text).groups()
                self._check_victim(tenant, int(gpu))
                assert self._lately(self._known[claimant].could_claim_at[int(gpu)]), text
                if reason == "Suspended" and tenant.action == "spill":
                    assert self._fell_back[tenant.name, "spill"], text
                harm += 1
        return harm

    def _check_victim(self, tenant, gpu):
        assert tenant.limit > tenant.request, tenant
        assert self._lately(tenant.borrowed_at[gpu]), ("no borrower", tenant)

    def _lately(self, moment):
        return moment > self.began - LATELY
