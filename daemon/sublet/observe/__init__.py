"""Looks at the node, and turns what it sees into the figures that the core decides on."""
