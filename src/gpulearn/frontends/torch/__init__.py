"""Emulates PyTorch's "cuda" device on a machine with no GPU.

A device tensor is a CPU tensor whose storage is recorded as being on the device (`placement`).
`function_mode` answers what Python code asks about devices. `dispatch_mode` sees each operator that
results, runs it, places its outputs and counts its cost. Start with those two.
"""

from gpulearn.frontends.torch.installation import install, warm_up

__all__ = ["install", "warm_up"]
