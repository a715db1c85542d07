"""Puts into words the accesses that would stop a kernel on a GPU."""

from __future__ import annotations

from gpulearn.emulator.events import VERBS, Transfer
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding, KernelError

CAST = (
    "Where a pointer is cast to a wider type, check the offset before the cast: a row's length, a "
    "view's start, or the size of what lies before it."
)
ROW_PITCH = "Each row of a Tensor Core's tile must start there: pad rows by 8 halves, not by 1."


def misaligned(
    launch: Launch, thread: int, transfer: Transfer, address: int, region: Region
) -> KernelError:
    width, offset = transfer.width, address - region.address
    array = region.array_at(offset)
    start = array.address if array and array.address else region.address
    what = f"{width} bytes at byte {address - start} of {region.name_at(offset)}"
    if start % width:
        what += f", which starts {start % width} bytes past a multiple of {width}"
    cause = ROW_PITCH if transfer.site.instruction.startswith(("ldmatrix", "wmma")) else CAST
    if start % width and region.stride:  # a shared or local array, placed by the compiler
        cause = f"Declare the array with __align__({width})."
    hint = f"An access of {width} bytes must start at a multiple of {width}. A GPU stops here."
    return _stop("misaligned", launch, thread, transfer, what, f"{hint} {cause}")


def wild(launch: Launch, thread: int, transfer: Transfer, address: int) -> KernelError:
    what = f"address {address % 2**64:#x}, which is in no array that it may use that way"
    hint = "Look for a wild index, a freed array, or a number passed in place of an array."
    return _stop("out-of-bounds", launch, thread, transfer, what, hint)


def _stop(
    kind: str, launch: Launch, thread: int, transfer: Transfer, what: str, hint: str
) -> KernelError:
    verb = VERBS[transfer.kind]
    message = f"in {launch.kernel.name}, a thread {verb} {what}"
    places = transfer.site.at(f"{launch.describe(thread)} {verb}")
    return KernelError(Finding(kind, message, places, hint))
