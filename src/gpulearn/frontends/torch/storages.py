"""Saving, loading, copying and resizing, which work on storages and so go round both modes."""

from __future__ import annotations

import torch
from torch import UntypedStorage

from gpulearn.frontends.device import current_device
from gpulearn.frontends.torch import residence, sealing
from gpulearn.frontends.torch.allocator import ALLOCATOR
from gpulearn.frontends.torch.naming import CARD, names_card

AHEAD_OF_CPU = 5  # the lowest priority is asked first, and the CPU's is 10


def _copy_on_device(source: UntypedStorage) -> UntypedStorage:
    copy = UntypedStorage(source.nbytes())
    residence.place(copy)
    residence.bytes_of(copy)[:] = residence.bytes_of(source)
    return copy


def _tag(storage: UntypedStorage) -> str | None:
    if not residence.holds(storage):
        return None
    current_device().count_download(storage.nbytes())
    sealing.unseal(storage)  # the serializer reads it next
    return str(CARD)


def _restore(storage: UntypedStorage, location: str) -> UntypedStorage | None:
    if not (location.startswith("cuda") and names_card(location)):
        return None
    current_device().count_upload(storage.nbytes())
    sealing.unseal(restored := _copy_on_device(storage))  # the legacy format fills it afterward
    return restored


def install() -> None:
    clone_on_host, resize_on_host = UntypedStorage.clone, UntypedStorage.resize_

    def clone(storage: UntypedStorage) -> UntypedStorage:
        return _copy_on_device(storage) if residence.holds(storage) else clone_on_host(storage)

    def resize_(storage: UntypedStorage, size: int) -> UntypedStorage:
        if not residence.holds(storage):
            return resize_on_host(storage, size)
        before = storage.nbytes()
        if size != before:
            ALLOCATOR.require_room(size)
            with residence.readable([storage]):
                resize_on_host(storage, size)
            residence.follow_resize(storage)
            residence.poison_from(storage, before)
        return storage

    UntypedStorage.clone, UntypedStorage.resize_ = clone, resize_
    torch.serialization.register_package(AHEAD_OF_CPU, _tag, _restore)
