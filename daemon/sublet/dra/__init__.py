"""The kubelet's interface for Dynamic Resource Allocation: its protocol, and our plugin."""
