"""Tensor descriptors. sm_80 has no TMA, so they travel as numbers, and its rules are checked here.

Triton's documentation sets these rules for every GPU, but only one with TMA enforces them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.tools.tensor_descriptor import TensorDescriptor

from gpulearn.findings import KernelError
from gpulearn.frontends.failures import bad_argument, with_finding

ALIGNMENT = 16  # bytes
_RULES = (
    "TMA, which serves descriptors on an H100 and later GPUs, needs the base address and every "
    "stride but the last to be multiples of 16 bytes, a last stride of 1, and blocks at least 16 "
    "bytes wide. Pad the rows, or load through pointers with a mask."
)


def _violations(descriptor: Any) -> Iterator[str]:
    size, (*strides, last) = descriptor.base.dtype.itemsize, descriptor.strides
    if offset := descriptor.base.data_ptr() % ALIGNMENT:
        yield f"a base address {offset} bytes past a multiple of {ALIGNMENT}"
    if last != 1:
        yield f"a last stride of {last}"
    for stride in strides:
        if stride * size % ALIGNMENT:
            yield f"a stride of {stride} elements, which is {stride * size} bytes"


def fields(name: str, type_: str, value: Any) -> list[tuple[str, str, Any]]:
    """Return the name, type and value of each argument that the compiler has put in its place."""
    # A descriptor may be changed after it is made, as an autotuner's hook does.
    violations = list(_violations(value))
    if (width := value.block_shape[-1] * value.base.dtype.itemsize) < ALIGNMENT:
        violations.append(f"blocks that are {width} bytes wide")
    if violations:
        raise KernelError(bad_argument(f"the tensor descriptor {name} has {violations[0]}", _RULES))
    extents = [(name, "i64", extent) for extent in value.shape]
    steps = [(f"{name}.strides", "i64", stride) for stride in value.strides]
    flags = [value.padding == "nan"]
    if hasattr(value, "round_f32_to_tf32"):  # which older releases lack
        flags.append(value.round_f32_to_tf32)
    return [
        (name, f"*{type_}", value.base),
        *extents,
        *steps,
        *((name, "i1", flag) for flag in flags),
        *((name, "i32", extent) for extent in value.shape),
        *steps,
    ]


def _assert_aligned(semantic: Any, base: Any, descriptor: Any) -> None:
    """Compile checks of a descriptor that the kernel makes, whose values only a launch knows."""

    def is_aligned(value: Any, size: int) -> Any:
        low_bits = semantic.make_scalar(max(ALIGNMENT // size - 1, 0), tl.int64)
        return semantic.equal(semantic.and_(value, low_bits), semantic.make_scalar(0, tl.int64))

    def require(condition: Any, what: str) -> None:
        message = f"a tensor descriptor has {what} that is not a multiple of {ALIGNMENT} bytes"
        semantic.builder.create_assert(condition.handle, f"bad-argument | {message} | {_RULES}")

    require(is_aligned(semantic.cast(base, tl.int64), 1), "a base address")
    size = max(base.dtype.element_ty.primitive_bitwidth // 8, 1)
    for axis, stride in enumerate(list(descriptor.strides)[:-1]):
        is_unused = semantic.less_than(descriptor.shape[axis], semantic.make_scalar(2, tl.int32))
        require(semantic.or_(is_aligned(stride, size), is_unused), f"a stride on axis {axis}")


def install() -> None:
    on_device, validate = TritonSemantic.make_tensor_descriptor, TensorDescriptor.__post_init__

    def make_tensor_descriptor(semantic: Any, base: Any, *arguments: Any, **options: Any) -> Any:
        descriptor = on_device(semantic, base, *arguments, **options)
        _assert_aligned(semantic, base, descriptor)
        return descriptor

    def on_host(descriptor: Any) -> None:
        try:
            validate(descriptor)
        except AssertionError as error:
            if violation := descriptor.strides and next(_violations(descriptor), ""):
                with_finding(error, bad_argument(f"a tensor descriptor has {violation}", _RULES))
            raise

    TritonSemantic.make_tensor_descriptor = make_tensor_descriptor
    TensorDescriptor.__post_init__ = on_host
