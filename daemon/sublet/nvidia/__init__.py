"""The adapters for NVML, CUDA's process checkpoint and MPS."""
