"""Describes what a call on the "cuda" device gives, in a form that can be stored and compared.

An outcome is `[exception type, message, operator]` under "error", or a list of results under
"results". A result is `[side, dtype, shape, magnitude, checksum]`.
"""

import contextlib
import math

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Of the checksums, relative to a result's magnitude.
TOLERANCES = {"bfloat16": 3e-2, "float16": 5e-3, "complex32": 5e-3, "float8_e4m3fn": 5e-2}
TOLERANCE = 1e-3


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


@contextlib.contextmanager
def on_host():
    """Skip the emulated device's modes, which only slow down work on host tensors."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@on_host()
def _checksums(values):
    """Return the sum of the magnitudes, and a weighted sum that depends on signs and order."""
    values = values.to(torch.complex64) if values.dtype == torch.complex32 else values
    values = values.to_dense() if values.layout != torch.strided else values
    values = values.resolve_conj().resolve_neg()
    values = torch.view_as_real(values) if values.is_complex() else values
    values = values.double().flatten().nan_to_num(7.0, 11.0, -13.0).clamp(-1e30, 1e30)
    weights = torch.arange(values.numel()).mul(0.618).frac().add(0.5).double()
    return [float(f"{float(total):.4g}") for total in (values.abs().sum(), values @ weights)]


def summarize(returned, *, with_values=True):
    results = []
    for leaf in tree_leaves(returned):
        if isinstance(leaf, torch.Tensor):
            form = [leaf.device.type, dtype_name(leaf.dtype), list(leaf.shape)]
            results.append(form + _checksums(leaf.detach().cpu()) if with_values else form)
        elif isinstance(leaf, bool | int | float):
            results.append(["python", type(leaf).__name__, [], *_checksums(torch.tensor(leaf))])
    return results


class _FailingOperator(TorchDispatchMode):
    """Finds the operator that raises, and the dtypes of its tensors."""

    name = ""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        try:
            return func(*args, **kwargs or {})
        except Exception:
            tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
            dtypes = dict.fromkeys(dtype_name(tensor.dtype) for tensor in tensors)
            self.name = f"{func.overloadpacket.__name__}({', '.join(dtypes)})"
            raise


def outcome(call, *, with_values=True, traced=False):
    """Run `call`. With `traced`, run a failing call again to name the operator that raised."""
    try:
        returned = call()
        torch.cuda.synchronize()
    except Exception as error:
        failing = _FailingOperator()
        if traced:
            with contextlib.suppress(Exception), failing:
                call()
        torch.cuda.synchronize()  # raises if the error has corrupted the CUDA context
        return {"error": [type(error).__name__, str(error).split("\n")[0][:160], failing.name]}
    return {"results": summarize(returned, with_values=with_values)}


def _is_close(ours, theirs, dtype):
    tolerance = max(TOLERANCES.get(name, TOLERANCE) for name in (dtype, theirs[1]))
    margin = tolerance * (theirs[3] + math.sqrt(math.prod(theirs[2])) / 10)
    return all(abs(a - b) <= 2 * margin for a, b in zip(ours[3:], theirs[3:], strict=True))


def difference(ours, theirs, dtype=""):
    """Name the first aspect in which two outcomes differ, or return None if they agree."""
    if "error" in theirs:
        if "error" not in ours:
            return "runs only here"
        lacks_kernel = "not implemented for" in theirs["error"][1]
        return "error" if lacks_kernel and ours["error"][0] != theirs["error"][0] else None
    if "error" in ours:
        return "fails only here"
    if len(ours["results"]) != len(theirs["results"]):
        return "shape"
    pairs = list(zip(ours["results"], theirs["results"], strict=True))
    for position, aspect in enumerate(("side", "dtype", "shape")):
        if any(our[position] != their[position] for our, their in pairs):
            return aspect
    valued = [(our, their) for our, their in pairs if len(our) > 3 and len(their) > 3]
    return None if all(_is_close(our, their, dtype) for our, their in valued) else "values"
