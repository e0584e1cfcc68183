"""The one adapter for the Kubernetes API."""
