"""MPS: its control tool, and the supervision of its daemon."""
