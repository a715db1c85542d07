"""Device tensors as other libraries see them."""

import numpy as np
import pytest
import torch

from gpulearn.device.emulated import current_device
from gpulearn.emulator.memory import poisoned


class Foreign:
    """Another library's array, over the memory of `owner`."""

    def __init__(self, owner, interface):
        self.owner, self.__cuda_array_interface__ = owner, interface


def test_the_array_interface_describes_a_view():
    whole = torch.zeros(4, 6, device="cuda")
    interface = whole[1:, ::2].__cuda_array_interface__
    assert interface["data"] == (whole.data_ptr() + 24, False)
    assert (interface["shape"], interface["strides"]) == ((3, 3), (24, 8))
    assert whole.data_ptr() % 256 == 0
    assert torch.zeros(0, device="cuda").data_ptr() == 0
    assert not hasattr(whole.cpu(), "__cuda_array_interface__")


def test_as_tensor_shares_a_foreign_array_and_tensor_copies_it():
    whole = torch.zeros(2, 4, device="cuda")
    foreign = Foreign(whole, whole[1:, ::2].__cuda_array_interface__)
    before = torch.cuda.memory_allocated()
    shared = torch.as_tensor(foreign, device="cuda")
    assert torch.cuda.memory_allocated() <= before
    assert shared.data_ptr() == whole[1].data_ptr()
    shared += 1
    torch.tensor(foreign, device="cuda").add_(5)
    assert whole.tolist() == [[0, 0, 0, 0], [1, 0, 1, 0]]


def test_dlpack_shares_a_device_tensor():
    gpu = torch.zeros(2, device="cuda")
    shared = torch.from_dlpack(gpu)
    assert (shared.is_cuda, shared.data_ptr()) == (True, gpu.data_ptr())


@pytest.mark.emulator
def test_dlpack_shares_emulated_memory_and_keeps_it_alive():
    allocation = current_device().memory.allocate(8)
    address, data = allocation.address, allocation.data
    interface = {"shape": (2,), "typestr": "<i4", "data": (address, False), "version": 3}
    shared = torch.from_dlpack(Foreign(None, interface))
    del allocation
    shared.fill_(7)
    assert current_device().memory.find(address).data is data
    assert data.view(np.int32).tolist() == [7, 7]


@pytest.mark.emulator
def test_a_kernel_writes_straight_into_a_tensor_for_as_long_as_it_lives():
    memory, gpu = current_device().memory, torch.zeros(4, device="cuda")
    address = gpu.data_ptr()
    memory.find(address).data.view(np.float32)[2] = 5
    assert gpu.tolist() == [0, 0, 5, 0]
    del gpu
    assert memory.find(address) is None


@pytest.mark.emulator
def test_an_allocation_that_outlives_its_tensor_keeps_the_bytes():
    gpu = torch.ones(1 << 20, device="cuda")
    allocation = current_device().memory.find(gpu.data_ptr())
    del gpu
    assert allocation.data.view(np.float32).sum() == 1 << 20


@pytest.mark.emulator
def test_a_resized_tensor_gets_a_new_allocation_whose_tail_is_uninitialized():
    memory, gpu = current_device().memory, torch.ones(2, device="cuda")
    old = gpu.data_ptr()
    gpu.resize_(4)
    assert memory.find(old) is None
    data = memory.find(gpu.data_ptr()).data
    assert data.tobytes() == np.ones(2, np.float32).tobytes() + poisoned(8).tobytes()


@pytest.mark.emulator
@pytest.mark.parametrize(
    "empty",
    [
        lambda x: torch.empty(3, device="cuda", dtype=x.dtype),
        lambda x: torch.empty_strided((3,), (1,), device="cuda", dtype=x.dtype),
        lambda x: torch.empty_like(x),
        lambda x: x.new_empty(3),
    ],
)
def test_empty_tensors_hold_poison(empty):
    fresh = empty(torch.zeros(3, device="cuda", dtype=torch.float16))
    assert fresh.cpu().numpy().tobytes() == poisoned(6).tobytes()
