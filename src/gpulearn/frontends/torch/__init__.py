"""PyTorch's "cuda" device, on a machine with no GPU.

A device tensor is a CPU tensor whose storage is marked as on the device (`residence`). Two of
PyTorch's modes keep up the appearance: `calls` answers what Python code asks about devices, and
`operations` sees each operator that results, places its outputs and counts its cost.
"""

from gpulearn.frontends.torch.installation import install, warm_up

__all__ = ["install", "warm_up"]
