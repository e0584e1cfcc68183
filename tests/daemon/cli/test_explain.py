import json
import os

import pytest
from click.testing import CliRunner

from sublet.cli import main
from sublet.reporting import history
from sublet.reporting.reports import Kind, Reporter, Story
from sublet.reporting.subjects import Subject
from sublet.settings import StateDir
from support.scenes import reclaim


class Records:
    def __init__(self, folder):
        self.state = StateDir(folder)
        self.state.history.mkdir()
        self.restart()

    def restart(self):
        self.reporter = Reporter()
        self.history = history.History(self.state, self.reporter, simulated=False)

    def harm(self, name="victim", **fields):
        story = Story(Kind.RECLAIM, Subject(name), **fields)
        story.step("terminate", f"ended {name}").attributes["action"] = "terminate"
        self.reporter.progress(story)
        return story

    def ids(self):
        return [story.id for _, story in history.read(self.state, "", pytest.fail)]

    def explain(self, *arguments):
        return CliRunner().invoke(main, ["explain", f"--state-dir={self.state.root}", *arguments])


@pytest.fixture
def records(tmp_path):
    return Records(tmp_path)


def test_a_reclaim_is_explained_with_the_daemon_dead_and_after_its_restart(daemon):
    trace_id = reclaim(daemon)
    assert f"sublet explain {trace_id}" in daemon.stderr_of("borrower")
    daemon.stop(9)
    text = daemon.sublet("explain", trace_id[:6]).stdout
    assert f"Reclaim {trace_id}: served" in text and "simulated" in text
    assert text.index("owner asked for 8Gi") < text.index("chose borrower") < text.index("ended")
    assert max(map(len, text.splitlines())) <= 80 and "\x1b" not in text
    daemon.start()
    assert daemon.sublet("explain").stdout.endswith(text)
    assert json.loads(daemon.sublet("explain", "--json").stdout)["latest_reclaim"]["id"] == trace_id


def test_a_reclaim_cut_short_is_explained_as_far_as_it_got(records):
    text = records.explain(records.harm().id).output
    assert "unfinished" in text and "ended victim" in text and "the record ends here" in text


async def test_what_repeats_does_not_push_out_harm(records):
    harm = records.harm()
    for _ in range(300):
        records.reporter.finish(Story(Kind.ADMISSION), "refused", "overcommitted")
        records.reporter.finish(Story(Kind.RECLAIM), "served", "nobody had to give way")
    assert len(records.ids()) == 1  # none of those waited for the disk
    for _ in range(300):
        records.reporter.finish(Story(Kind.RECLAIM), "denied", "too little")
    await records.history.backlog.flush()
    kept = records.ids()
    assert harm.id in kept
    assert len(kept) == 1 + history.TROUBLE_LENGTH + history.ROUTINE_LENGTH


def test_the_bound_holds_across_restarts_and_the_oldest_goes(records, monkeypatch):
    monkeypatch.setattr(history, "HARM_LENGTH", 3)
    ids = []
    for number in range(5):
        records.restart()
        ids.append(records.harm().id)
        os.utime(records.state.history / f"harm/{ids[-1]}.json", (number, number))
    assert set(records.ids()) == set(ids[2:])


def test_an_id_must_match_exactly_one_story(records):
    assert "Nothing to explain" in records.explain().output
    records.harm(id="ab" + "0" * 30)
    records.harm(id="ac" + "0" * 30)
    (records.state.history / "harm/ad.json").write_text('{"cut sho')
    assert records.explain("AB").exit_code == 0
    assert "ad.json is damaged" in records.explain().stderr
    for prefix, problem in [("a", "2 IDs start"), ("ad", "nothing on"), ("*", "nothing on")]:
        result = records.explain(prefix)
        assert result.exit_code == 1 and problem in result.output


def test_a_name_cannot_steer_the_terminal(records):
    records.harm("[red]x\x1b[2J\nforged")
    assert records.explain().output.count("[red]x\\x1b[2J\\nforged") == 2
