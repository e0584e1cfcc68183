"""Simulated MPS. It runs without site-packages, so it may import only the standard library.

The control daemon keeps all state and talks to the clients. A server only holds some GPU memory
and answers the daemon, which is enough for stopping or killing it to have the real effects.
"""
