"""PyTorch's "cuda" device, on a machine with no GPU.

A device tensor is a CPU tensor whose storage is marked as on the device (`residence`). Two of
PyTorch's modes keep up the appearance: `calls` answers what Python code asks about devices, and
`operations` sees each operator that results, places its outputs and counts its cost.
"""

from gpulearn.frontends.torch.installation import install, warm_up
from gpulearn.frontends.torch.interchange import host_view, upload
from gpulearn.frontends.torch.residence import device_address, is_on_device

__all__ = ["device_address", "host_view", "install", "is_on_device", "upload", "warm_up"]
