"""The page's files, and the figures that it asks for."""

import secrets
import time
from importlib.resources import files

import msgspec
from aiohttp import web

from sublet.api.figures import Figures
from sublet.api.page.last_hour import HOUR_SECONDS, SAMPLE_SECONDS, LastHour
from sublet.api.page.view import Json, node_view
from sublet.api.stories import as_told_to
from sublet.health.readiness import Readiness
from sublet.reporting.history import Headline, History
from sublet.reporting.reports import Kind

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Page:
    def __init__(self, readiness: Readiness, figures: Figures, history: History) -> None:
        self._readiness = readiness
        self._figures = figures
        self._history = history
        self._files = {
            each.name: each.read_bytes() for each in (files(__package__) / "files").iterdir()
        }
        self._run = secrets.token_hex(4)  # tells the page when it speaks to another daemon
        self.last_hour = LastHour(readiness.node.gpus, figures)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._file),
            web.get("/page/node", self._node),
            web.get("/page/reclaims/{id}", self._story),
            web.get("/page/{name}", self._file),
        ]

    async def _file(self, request: web.Request) -> web.Response:
        if (name := request.match_info.get("name", "index.html")) not in self._files:
            raise web.HTTPNotFound
        kind = _TYPES[name.rpartition(".")[2]]
        return web.Response(
            body=self._files[name], content_type=kind, charset="utf-8", headers=_HEADERS
        )

    async def _node(self, request: web.Request) -> web.Response:
        """The page says what it has already, so that an open one costs little."""
        has = request.query if request.query.get("run") == self._run else {}
        sample, edition = has.get("sample", ""), self._history.edition
        view = node_view(self._readiness, self._figures)
        view |= {"run": self._run, "now": time.time(), "sample_seconds": SAMPLE_SECONDS}
        view["samples"] = self.last_hour.after(int(sample[:12]) if sample.isdecimal() else 0)
        if has.get("edition") != str(edition):
            view |= {"edition": edition, "reclaims": list(map(_mark, self._reclaims()))}
        return _json(view)

    async def _story(self, request: web.Request) -> web.Response:
        wanted = (each for each in self._reclaims() if each.id == request.match_info["id"])
        if not (story := next(map(self._history.story, wanted), None)):
            raise web.HTTPNotFound
        story = as_told_to(None, story)
        steps = [
            {"seconds": each.start - story.start, "text": each.text, "notes": each.notes}
            for each in story.steps
        ]
        if story.end is not None:
            steps.append({"seconds": story.end - story.start, "text": story.summary, "notes": []})
        return _json({"id": story.id, "at": story.start, "outcome": story.outcome, "steps": steps})

    def _reclaims(self) -> list[Headline]:
        since = time.time() - HOUR_SECONDS
        notable = (each for each in self._history.headlines() if each.is_notable)
        reclaims = [each for each in notable if each.kind is Kind.RECLAIM and each.start > since]
        return sorted(reclaims, key=lambda each: -each.start)


def _mark(reclaim: Headline) -> Json:
    return {
        "id": reclaim.id,
        "at": reclaim.start,
        "gpu": reclaim.gpu,
        "name": reclaim.name,
        "outcome": reclaim.outcome,
    }


def _json(value: Json) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, content_type="application/json", headers=_HEADERS)
