"""The daemon's side of the guard: its files, and its socket."""
