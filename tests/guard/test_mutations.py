"""The tests of spill fail when one of the steps that keep a borrower's bytes is taken out."""

import runpy
import shutil

import pytest

from support import eventually
from support.programs import ROOT, compile_guard, replace_guard

SCENARIOS = runpy.run_path(str(ROOT / "tests/scenarios/test_contents.py"))

# The file, its text, what replaces that, and the test that must notice.
MUTATIONS = {
    "the copy": (
        "moving/chunks.c",
        "chunk_copy_to(chunk, to.address);",
        "true;",
        "test_bytes_are_intact_after_a_spill_and_after_the_return",
    ),
    "the gate": (
        "gate/gate.c",
        "if (state != OPEN) {",
        "if (false) {",
        "test_a_thread_that_keeps_launching_loses_no_write",
    ),
    "the wait for queued work": (
        "gate/gate.c",
        "contexts_finish_work(EVERY_GPU) &&",
        "",
        "test_work_that_was_queued_before_a_spill_finishes_first",
    ),
}


def run_with(daemon, tree, test):
    replace_guard(daemon, compile_guard(tree / "libsublet.so", tree, "-w"))
    SCENARIOS[test](daemon)


def test_they_pass_with_the_guard_built_this_way_and_fail_without(start_daemon, tmp_path):
    """All in one tree, so that the compiler's cache spares the files that stay the same."""
    shutil.copytree(ROOT / "guard", tmp_path / "guard")
    for step, (name, text, replacement, test) in MUTATIONS.items():
        run_with(start_daemon("--return-delay=0.1"), tmp_path, test)

        source = tmp_path / "guard" / name
        original = source.read_text()
        assert original.count(text) == 1, step
        source.write_text(original.replace(text, replacement))
        daemon = start_daemon("--return-delay=0.1")
        with pytest.raises(AssertionError):
            run_with(daemon, tmp_path, test)
        eventually(lambda: daemon.notices("Spilled") or daemon.notices("FellBack"))  # noqa: B023
        source.write_text(original)
