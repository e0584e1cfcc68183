"""Whether this node can take fractional containers."""
