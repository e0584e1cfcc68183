"""The page at `/`, in a real browser."""

import json
import re
import signal
from contextlib import closing
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect

from sublet.api.page.view import _compute
from support import GIB, OK
from support.browser import CHROMIUM, chromium
from support.scenes import reclaim

expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="document.title=1">' + "w" * 120


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 360, "height": 740}) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def address(daemon):
    return f"http://127.0.0.1:{daemon.port}/"


def fits(page, selector):
    return page.locator(selector).evaluate("each => each.scrollWidth <= each.clientWidth")


def test_an_operator_follows_a_reclaim_on_a_phone(page, start_daemon):
    daemon, asked = start_daemon(on_reclaim="spill"), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address(daemon))
    card = page.locator(".gpu").first
    expect(card).to_contain_text("idle, 0 tenants")

    daemon.tenant(MARKUP, 2 * GIB, 16 * GIB).holding(12 * GIB)
    expect(card.locator(".legend.memory")).to_contain_text("2Gi guaranteed10.1Gi borrowed")
    parts = ("guaranteed", "borrowed", "free")
    widths = [card.locator(f".bar.memory .{part}").bounding_box()["width"] for part in parts]
    assert [each / sum(widths) * 15.92 for each in widths] == pytest.approx([2, 10.1, 3.82], 0.02)

    assert daemon.tenant("owner", 9 * GIB).holding(0).plain(8 * GIB) == OK
    expect(card.locator(".bar.memory .parked")).to_be_visible()
    expect(card.locator("svg .parked")).to_have_attribute("d", re.compile(r"V\d\d?\.\dH3600"))
    expect(card.locator("td").first).to_have_text(MARKUP)
    expect(card.locator(".legend.compute")).to_contain_text("0% SM utilisation")
    assert fits(page, "html")
    assert not page.locator(".gpu").last.locator(".marks a").count()

    card.locator(".marks a").click()
    expect(page.locator("dialog")).to_contain_text("owner asked for 8Gi")
    expect(page.locator("dialog")).to_contain_text(f"of {MARKUP} to host memory")
    assert fits(page, "dialog") and not page.locator("img").count()
    assert all(url.startswith(address(daemon)) for url in asked)


def test_it_says_when_it_has_lost_the_daemon_and_finds_it_again(page, daemon):
    reclaim(daemon)
    page.goto(address(daemon))
    expect(page.locator("#reclaims a")).to_contain_text("for owner, served")
    expect(page.get_by_role("alert")).to_be_hidden()
    daemon.process.send_signal(signal.SIGSTOP)  # which no failed connection gives away
    try:
        expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")
    finally:
        daemon.restart()
    expect(page.get_by_role("alert")).to_be_hidden()
    page.reload()
    page.locator("#reclaims a").click()
    expect(page.locator("dialog")).to_contain_text("ended processes of borrower")


def test_time_used_is_shown_in_place_of_utilisation_where_it_is_counted(page, simulated):
    simulated.tenant("a", GIB, None, "--compute-request=30")
    node = json.loads(simulated.get("/page/node")[1])
    gpu = node["gpus"][0]
    gpu["tenants"][0] |= {"time": 25.0, "utilization": 90.0}
    gpu |= _compute(gpu["tenants"], None)
    node["gpus"][1]["memory"] = None
    page.route("**/page/node?*", lambda route: route.fulfill(json=node))
    page.goto(address(simulated))
    expect(page.locator(".legend.compute").first).to_have_text("25% of its time used30% requested")
    expect(page.locator("td").last).to_have_text("25% of 30%")
    expect(page.locator(".gpu").last).to_contain_text("The driver gives no figures")


def test_it_is_read_only_and_tells_no_more_than_the_metrics(simulated):
    story = reclaim(simulated)
    pids = [str(worker.pid) for worker in simulated.switchboard.workers]
    assert pids[0] in simulated.sublet("explain", story).stdout
    told = json.loads(simulated.get(f"/page/reclaims/{story}")[1])["steps"]
    words = " ".join(text for step in told for text in (step["text"], *step["notes"]))
    assert "chose borrower" in words and "priority" not in words and pids[0] not in words
    node = simulated.get("/page/node")[1]
    assert "owner" in node and not re.search('"(pid|user|priority|model|driver|setup)', node)

    admission = simulated.await_notices("Admitted")[-1]["trace_id"]
    for path in (f"reclaims/{admission}", "reclaims/..%2F..%2Forders", "..%2Froutes.py"):
        assert simulated.get(f"/page/{path}")[0] == 404
    run = json.loads(node)["run"]
    assert simulated.get(f"/page/node?run={run}&sample={'9' * 5000}&edition=%00")[0] == 200
    with closing(HTTPConnection("127.0.0.1", simulated.port)) as connection:
        connection.request("POST", "/page/node")
        assert connection.getresponse().status == 405
