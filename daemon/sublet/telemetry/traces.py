"""Turns a finished story into a trace with the story's own ID and times."""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from sublet.reporting.reports import Attributes, Step, Story
from sublet.reporting.subjects import Subject

FAILURES = ("denied", "refused", "failed")


class _StoryIds(RandomIdGenerator):
    story = ""

    def generate_trace_id(self) -> int:
        return int(self.story, 16)


class Traces:
    def __init__(self, resource: Resource, exporter: SpanExporter) -> None:
        self._ids = _StoryIds()
        self.provider = TracerProvider(resource=resource, id_generator=self._ids)
        self.provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self.provider.get_tracer("sublet")

    def record(self, story: Story) -> None:
        """For one thread only."""
        self._ids.story = story.id
        attributes = story.attributes | {"outcome": story.outcome}
        root = self._tracer.start_span(
            str(story.kind),
            Context(),
            attributes=_attributes(story.summary, story.subject, attributes),
            start_time=_nanoseconds(story.start),
        )
        if story.outcome in FAILURES:
            root.set_status(trace.StatusCode.ERROR, story.summary)
        for step in story.steps:
            self._record_step(step, trace.set_span_in_context(root))
        root.end(_nanoseconds(story.end or story.start))

    def _record_step(self, step: Step, parent: Context) -> None:
        start = _nanoseconds(step.start)
        attributes = _attributes(step.text, step.subject, step.attributes)
        span = self._tracer.start_span(step.name, parent, attributes=attributes, start_time=start)
        # A span keeps only its last 128 events, and the first notes matter most.
        for note in step.notes[:128]:
            span.add_event(note, timestamp=start)
        if step.attributes.get("action") in FAILURES:
            span.set_status(trace.StatusCode.ERROR, step.text)
        span.end(_nanoseconds(step.end))


def _attributes(text: str, subject: Subject | None, own: Attributes) -> Attributes:
    attributes = {f"sublet.{key}": value for key, value in own.items()} | {"sublet.text": text}
    if subject:
        attributes["sublet.tenant"] = subject.name
    if subject and (container := subject.container):
        attributes |= {
            "k8s.namespace.name": container.namespace,
            "k8s.pod.name": container.pod,
            "k8s.pod.uid": container.pod_uid,
            "k8s.container.name": container.name,
            "container.id": container.id,
        }
    return attributes


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
