"""The container runtime's plugin interface: its wire protocol, and our plugin."""
