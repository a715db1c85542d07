"""A sparse array's mapping lasts exactly as long as its views."""

import gc
import mmap
import weakref

import numpy as np

from gpulearn.emulator import memory


def test_a_view_keeps_its_mapping_until_it_is_dropped():
    tile = np.arange(mmap.PAGESIZE).astype(np.uint8)
    data = memory.repeated(tile, 4 * tile.size, writable=True)
    buffer, view = weakref.ref(data.base.obj), data[tile.size :].view(np.uint32)[::2]
    del data
    gc.collect()
    assert buffer() is not None
    assert view[0] == tile.view(np.uint32)[0]
    del view
    gc.collect()
    assert buffer() is None
