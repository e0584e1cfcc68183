"""Metrics and traces. Nothing here decides anything, and nothing waits for it."""
