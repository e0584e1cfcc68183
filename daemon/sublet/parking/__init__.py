"""Reclaim that the borrower survives: its memory waits on the host until there is room."""
