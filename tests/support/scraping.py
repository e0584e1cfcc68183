"""Reads a daemon's /metrics."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, daemon):
        status, self.text = daemon.get("/metrics")
        assert status == 200, self.text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def all(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """None if the series is absent."""
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def by_tenant(self, name):
        return {sample.labels["tenant"]: sample.value for sample in self.all(name)}
