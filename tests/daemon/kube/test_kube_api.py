"""The Pod watch and the Events against a scripted API server on loopback."""

import asyncio
import json

import pytest
from aiohttp import web

from sublet.kube import events, pods
from sublet.kube.api import Api
from sublet.reporting.reports import Notice
from sublet.reporting.subjects import Container, Subject


def pod(name, version, **annotations):
    metadata = {"uid": name, "name": name, "namespace": "default", "annotations": annotations}
    return {
        "metadata": metadata | {"resourceVersion": str(version)},
        "spec": {"containers": [{"name": "main"}]},
    }


def line(kind, subject):
    return json.dumps({"type": kind, "object": subject}).encode() + b"\n"


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


class Server:
    """Each watch plays the next script: a status, or steps (bytes, an Event, "cut", "silence")."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.token = "first"
        self.pods = [pod("old", 1)]
        self.scripts = asyncio.Queue()
        self.requests = []  # "list", or the version that a watch resumed from
        self.event_statuses = []
        self.events = []

    def write_kubeconfig(self):
        context = {"cluster": "test", "user": "test"}
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))

    async def get_pods(self, request):
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        if "watch" not in request.query:
            self.requests.append("list")
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": self.pods})
        self.requests.append(request.query["resourceVersion"])
        script = await self.scripts.get()
        if isinstance(script, int):
            return web.json_response(["not a Status"], status=script)
        response = web.StreamResponse()
        await response.prepare(request)
        for step in script:
            if step == "silence":
                await asyncio.Future()
            elif isinstance(step, asyncio.Event):
                await step.wait()
            elif step == "cut":
                await asyncio.sleep(0.05)
                request.transport.abort()
            else:
                await response.write(step)
        return response

    async def post_event(self, request):
        status = self.event_statuses.pop(0) if self.event_statuses else 201
        if status == 201:
            self.events.append(await request.json())
        return web.json_response({}, status=status)


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server, app = Server(tmp_path / "kubeconfig"), web.Application()
    app.router.add_get("/api/v1/pods", server.get_pods)
    app.router.add_post("/api/v1/namespaces/default/events", server.post_event)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    server.write_kubeconfig()
    yield server
    await runner.cleanup()


@pytest.fixture
async def running(server):
    """Makes a part of the daemon and runs it. Its task must never end."""
    api, tasks = Api(server.kubeconfig), []

    def start(kind, *arguments):
        part = kind(api, "node", *arguments)
        tasks.append(asyncio.create_task(part.run()))
        return part

    yield start
    for task in tasks:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    await api.close()


@pytest.fixture
async def watch(server, running):
    watch = running(pods.PodWatch)
    await until(lambda: server.requests == ["list", "1"])
    return watch


@pytest.mark.parametrize(
    "script",
    [
        410,
        504,
        [line("ERROR", {"code": 410, "message": "too old"})],
        [b"<html>a proxy's page</html>\n"],
        [line("ADDED", {"kind": "not a Pod"})],
        [b"x" * (17 << 20), "silence"],
    ],
    ids=["410", "504", "410-event", "no-json", "no-pod", "endless"],
)
async def test_a_watch_that_cannot_resume_lists_again_and_sees_the_deletion(server, watch, script):
    changes = []
    watch.on_change.append(lambda before, after: changes.append((before.name, after)))
    server.pods = []
    server.scripts.put_nowait(script)
    await until(lambda: len(server.requests) == 4)
    assert server.requests == ["list", "1", "list", "1"]
    assert changes == [("old", None)]


@pytest.mark.parametrize("ending", [["cut"], []], ids=["connection", "body"])
async def test_a_cut_off_response_resumes_after_the_last_whole_event(server, watch, ending):
    half = line("ADDED", pod("half", 3))[:50]
    server.scripts.put_nowait([line("ADDED", pod("whole", 2)), half, *ending])
    await until(lambda: len(server.requests) == 3)
    assert server.requests[-1] == "2"
    assert set(watch.pods) == {"old", "whole"}


async def test_a_silent_server_is_left_and_asked_again(server, running, monkeypatch):
    monkeypatch.setattr("sublet.kube.watch.WATCH_SECONDS", 1)
    server.scripts.put_nowait([line("ADDED", pod("before", 2)), "silence"])
    server.scripts.put_nowait([line("ADDED", pod("after", 3)), "silence"])
    watch = running(pods.PodWatch)
    await until(lambda: "after" in watch.pods)
    assert server.requests[:3] == ["list", "1", "2"]
    assert watch.fault is None


async def test_huge_events_bookmarks_and_unknown_types_are_taken_in_stride(server, watch):
    huge = line("ADDED", pod("huge", 2, bulk="x" * (4 << 20)))
    bookmark = line("BOOKMARK", {"metadata": {"resourceVersion": "7"}})
    server.scripts.put_nowait([huge, line("NOVEL", {}), b'{"type": "BARE"}\n', bookmark])
    await until(lambda: len(server.requests) == 3)
    assert server.requests[-1] == "7"
    assert len(watch.pods["huge"].annotations["bulk"]) < 1 << 20


async def test_rotated_credentials_are_read_again_even_if_half_written_at_first(server, watch):
    server.token = "second"
    server.kubeconfig.write_text('{"users": [{"token": "second')
    server.scripts.put_nowait([])
    await until(lambda: "cannot read the credentials" in (watch.fault or ""))
    assert "second" not in watch.fault
    server.write_kubeconfig()
    server.scripts.put_nowait([line("ADDED", pod("new", 2))])
    await until(lambda: "new" in watch.pods)


async def test_a_request_is_made_again_with_a_token_that_was_rotated(server):
    api = Api(server.kubeconfig)
    await api.request("GET", pods.PODS)
    server.token = "second"
    server.write_kubeconfig()
    assert (await api.request("GET", pods.PODS))["items"] == server.pods
    await api.close()


async def test_another_requests_401_does_not_deafen_the_watch(server, running):
    later = asyncio.Event()
    server.scripts.put_nowait(
        [line("ADDED", pod("before", 2)), later, line("ADDED", pod("new", 3))]
    )
    watch = running(pods.PodWatch)
    await until(lambda: "before" in watch.pods)
    server.event_statuses = [401]
    running(events.Events, False).add(Notice("Reclaimed", "anything", about("victim")))
    await until(lambda: not server.event_statuses)
    await asyncio.sleep(0.1)
    later.set()
    await until(lambda: "new" in watch.pods)


async def test_a_pod_that_breaks_a_listener_does_not_end_the_watch(server, watch):
    watch.on_change.append(lambda before, after: 1 / 0)
    server.scripts.put_nowait([line("ADDED", pod("first", 2)), line("ADDED", pod("second", 3))])
    await until(lambda: "second" in watch.pods)


def about(name):
    return Subject.of(Container("default", name, name, "main", ""))


async def test_one_pods_flood_of_events_is_cut_short_and_crowds_out_no_other(server, running):
    sender = running(events.Events, False)
    for number in range(1000):
        sender.add(Notice("Refused", "the same again", about("repeats")))
        sender.add(Notice("ClaimDenied", f"denial {number}", about("floods")))
    sender.add(Notice("Reclaimed", "must get through", about("floods")))
    sender.add(Notice("ClaimDenied", "must get through", about("quiet")))
    await sender.flush()
    names = [event["involvedObject"]["name"] for event in server.events]
    assert names == ["repeats", *["floods"] * 11, "quiet"]


async def test_the_nodes_events_have_a_rate_of_their_own(server, running, monkeypatch):
    monkeypatch.setattr(events, "EVENT_BURST", 3)
    monkeypatch.setattr(events, "EVENTS_PER_SECOND", 0.05)
    sender = running(events.Events, False)
    for number in range(1000):
        sender.add(Notice("Refused", "no", about(f"pod-{number}")))
    await until(lambda: len(server.events) >= 3)
    await asyncio.sleep(0.2)
    assert len(server.events) == 3


async def test_an_event_outlasts_an_outage_and_holds_up_no_other_for_good(
    server, running, monkeypatch
):
    monkeypatch.setattr(events, "RETRY_SECONDS", 0)
    monkeypatch.setattr(events, "TRIES", 4)
    server.event_statuses = [403, *[500] * 4, 503, 403]
    sender = running(events.Events, False)
    for message in ("forbidden", "fails every time", "arrives"):
        sender.add(Notice("Reclaimed", message, about("victim")))
    await sender.flush()
    assert [event["message"] for event in server.events] == ["arrives"]
