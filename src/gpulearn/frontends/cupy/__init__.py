"""CuPy without a GPU. Its arrays and launches all need a driver, so the module is a stand-in.

Kernels are compiled by NVRTC, as CuPy compiles them. Array operations run on NumPy.
"""

from __future__ import annotations

import functools
import sys

from gpulearn.device.emulated import current_device
from gpulearn.device.placeholders import activation_hooks
from gpulearn.frontends.cupy import namespace, nvrtc, placeholders, source_locations, streams


@functools.cache
def install() -> None:
    """Fill the module that `import cupy` gave, which may be the real one, imported earlier."""
    namespace.populate(sys.modules["cupy"])
    source_locations.watch_files()
    current_device().current_streams["cupy"] = lambda: streams.get_current_stream().ptr
    activation_hooks.append(placeholders.install)


def warm_up() -> None:
    """Load NVRTC."""
    nvrtc.version()
