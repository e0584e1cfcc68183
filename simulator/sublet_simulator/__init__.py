"""A simulated NVIDIA driver, so that real programs run where there is no GPU."""
