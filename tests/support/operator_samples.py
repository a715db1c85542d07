"""Runs PyTorch's OpInfo samples on the "cuda" device, for each operator and dtype.

Samples are drawn on the host, so a GPU and the emulator get the same values. They change between
releases of PyTorch, so each is stored under a digest of its inputs, and only equal ones compare.
"""

import contextlib
import functools
import itertools
import random
import zlib
from unittest import mock

import numpy as np
import torch
from support.operator_outcomes import on_host, outcome
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float8_e4m3fn",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex32",
    "complex64",
    "complex128",
]
WITH_BACKWARD = ("float16", "bfloat16", "float32")
CANDIDATES = 12  # of an operator's first samples, three are taken
OPERATORS = {
    f"{op.name}.{op.variant_test_name}".rstrip("."): op
    for op in op_db
    if not op.name.startswith("jiterator")  # these compile CUDA source, and are not operators
}


@on_host()
def _digest(op, dtype, arguments):
    """Identify a sample. It changes too if a release gives CUDA this dtype or takes it away."""
    digest = int(dtype in op.supported_dtypes("cuda"))
    for leaf in tree_leaves(arguments):
        if isinstance(leaf, torch.Tensor):
            digest = zlib.crc32(f"{leaf.dtype}{leaf.shape}".encode(), digest)
            if leaf.layout == torch.strided:
                values = leaf.detach().resolve_conj().resolve_neg().flatten()
                packed = torch.empty(values.shape, dtype=values.dtype).copy_(values)
                digest = zlib.crc32(packed.view(torch.uint8).numpy().tobytes(), digest)
        elif not callable(leaf):
            digest = zlib.crc32(repr(leaf).encode(), digest)
    return f"{digest & 0xFFFF:04x}"


def _is_trivial(first):
    return isinstance(first, torch.Tensor) and first.numel() < 2


def _uniform(tensor, low=0, high=1):
    """Draw in float32 and round. Releases differ in how they draw half-precision values."""
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.copy_(
        torch._C.TensorBase.uniform_(torch.empty(tensor.shape, dtype=dtype), low, high)
    )


@on_host()
@mock.patch.object(torch.Tensor, "uniform_", _uniform)
def _samples(op, dtype):
    torch.default_generator.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    samples = []
    with contextlib.suppress(Exception):  # some generators cannot make every dtype
        samples.extend(itertools.islice(op.sample_inputs_func(op, "cpu", dtype, False), CANDIDATES))
    filled = [sample for sample in samples if not _is_trivial(sample.input)] or samples
    chosen = dict.fromkeys([len(filled) // 2, 0, len(filled) - 1]) if filled else ()
    return [filled[index] for index in chosen]


def _on_device(arguments, *, requires_grad=False):
    def move(leaf):
        if isinstance(leaf, torch.Tensor):
            return leaf.detach().cuda().requires_grad_(requires_grad and leaf.is_floating_point())
        return "cuda" if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf

    return tree_map(move, arguments)


def _forward(op, arguments):
    first, args, kwargs = _on_device(arguments)
    return op(first, *args, **kwargs)


def _backward(op, arguments, differentiable):
    """Return the gradients of the arguments that the operator is differentiable in."""
    first, args, kwargs = moved = _on_device(arguments)
    leaves = zip(tree_leaves(moved), differentiable, strict=True)
    inputs = [leaf.requires_grad_() for leaf, wanted in leaves if wanted]
    returned = tree_leaves(op(first, *args, **kwargs))
    outputs = [leaf for leaf in returned if getattr(leaf, "requires_grad", False)]
    seeds = [
        torch.arange(out.numel()).mul(0.37).frac().add(0.5).view(out.shape).to(out.dtype).cuda()
        for out in outputs
    ]
    return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)


def _differentiable(op, dtype, arguments):
    """Say which leaves to differentiate: the first argument, and all but running statistics."""
    first = len(tree_leaves(arguments[0]))
    has_statistics = "batch_norm" in op.name or "instance_norm" in op.name
    is_loss = "loss" in op.name or "entropy" in op.name  # their weights have no gradient
    return [
        getattr(leaf, "dtype", None) == dtype and (index < first or not (has_statistics or is_loss))
        for index, leaf in enumerate(tree_leaves(arguments))
    ]


def _is_random(op):
    names = getattr(getattr(op.op, "__code__", None), "co_names", ())
    return "wrapper_set_seed" in names or "empty" in op.name


def run(name, dtype_name, *, most=3, traced=False):
    """Return the outcomes of an operator's samples, by digest. A backward pass's key ends in '."""
    op, dtype = OPERATORS[name], getattr(torch, dtype_name)
    describe = functools.partial(outcome, with_values=not _is_random(op), traced=traced)
    outcomes = {}
    for sample in _samples(op, dtype)[:most]:
        arguments = (sample.input, sample.args, sample.kwargs)
        key = _digest(op, dtype, arguments)
        outcomes[key] = describe(functools.partial(_forward, op, arguments))
        differentiable = _differentiable(op, dtype, arguments)
        is_wanted = dtype_name in WITH_BACKWARD and op.supports_autograd and any(differentiable)
        if is_wanted and "results" in outcomes[key]:
            outcomes[key + "'"] = describe(
                functools.partial(_backward, op, arguments, differentiable)
            )
    return outcomes
