"""The pieces of C++ that generated kernels are made of."""

from __future__ import annotations

import math

import numpy as np

from gpulearn.frontends.failures import unsupported

Shape = tuple[int, ...]
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
C_TYPES = {
    **{f"int{bits}": f"signed {name}" for bits, name in _INTEGERS.items()},
    **{f"uint{bits}": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    **{"bool": "bool", "float16": "float16", "float32": "float", "float64": "double"},
    **{"complex64": "complex<float>", "complex128": "complex<double>"},
}
# Half precision is stored as such, and becomes a float for any arithmetic.
FLOAT16 = """#include <cuda_fp16.h>
struct float16 {
  __half _value;
  float16() = default;
  template <class T> float16(T value) : _value(float(value)) {}
  operator float() const { return float(_value); }
  template <class T> float16& operator+=(T other) { return *this = float(*this) + other; }
  template <class T> float16& operator-=(T other) { return *this = float(*this) - other; }
  template <class T> float16& operator*=(T other) { return *this = float(*this) * other; }
  template <class T> float16& operator/=(T other) { return *this = float(*this) / other; }
};"""
OPENING = "#define M_PI 3.14159265358979323846"


def c_type(name: str) -> str:
    if name not in C_TYPES:
        raise unsupported(f"{name} in an ElementwiseKernel or a ReductionKernel")
    return C_TYPES[name]


def facts(shape: Shape, strides: Shape = ()) -> str:
    """The members by which C++ asks for an array's size, shape and strides."""
    members = [
        f"enum {{ ndim = {len(shape)} }};",
        f"long long size() const {{ return {math.prod(shape)}; }}",
    ]
    for name, values in (("shape", shape), ("strides", strides)):
        cases = "".join(f"d == {n} ? {value}LL : " for n, value in enumerate(values))
        members.append(
            f"struct _{name} {{ long long operator[](int d) const {{ return {cases}0; }} }};"
            f" _{name} {name}() const {{ return {{}}; }}"
        )
    return " ".join(members)


def coordinates(shape: Shape, index: str) -> list[str]:
    """The first is not wrapped round, so an index past the end stays out of bounds."""
    return [
        f"{index} / {math.prod(shape[n + 1 :])}" + (f" % {extent}" if n else "")
        for n, extent in enumerate(shape)
    ]


def offset(values: np.ndarray, index: str) -> str:
    """In elements, for a flat index."""
    if values.flags.c_contiguous:
        return index
    steps = (step // values.itemsize for step in values.strides)
    terms = zip(coordinates(values.shape, index), steps, strict=True)
    return " + ".join(f"{at} * {step}LL" for at, step in terms if step) or "0"


def raw_array(name: str, type_: str, values: np.ndarray) -> str:
    """An array that is indexed by hand: by one flat index, or by an array of indices."""
    steps = [step // values.itemsize for step in values.strides]
    by_indices = " + ".join(f"at[{n}] * {step}LL" for n, step in enumerate(steps)) or "0"
    ways = {"long long i": offset(values, "i")}
    for index in ("int", "long", "long long"):
        ways[f"const {index} (&at)[{max(values.ndim, 1)}]"] = by_indices
    operators = " ".join(
        f"{type_}& operator[]({index}) const {{ return data[{at}]; }}" for index, at in ways.items()
    )
    members = f"{type_}* data; {facts(values.shape, values.strides)} {operators}"
    return f"struct {{ {members} }} {name}{{_{name}}};"
