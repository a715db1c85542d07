"""Generates seeded operands that start with the edge cases, and expands patterns of case names."""

import itertools
import re
import zlib

import ml_dtypes
import numpy as np

PAIRS = 100  # of edge values


def expand(pattern):
    """Expand braces as a shell does: `a{b,c}d` gives `abd` and `acd`."""
    parts = re.split(r"[{}]", pattern)
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    return ["".join(parts) for parts in itertools.product(*choices)]


def generator(name):
    """Return a random generator that is seeded by `name`."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def is_float(dtype):
    return np.dtype(dtype).kind not in "iub"


def _random_bits(dtype, rng, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def _edges(dtype):
    if is_float(dtype):
        facts = ml_dtypes.finfo(dtype)
        edges = [0, -0.0, 1, -2.5, 0.5, np.inf, -np.inf, np.nan, facts.max]
        return np.array([*edges, facts.smallest_subnormal], np.float64).astype(dtype)
    size = np.dtype(dtype).itemsize
    top = 1 << 8 * size - 1
    edges = [0, 1, 2, 7, top - 1, top, top + 1, 2 * top - 7, 2 * top - 2, 2 * top - 1]
    return np.array(edges, f"u{size}").view(dtype)


def operand(dtype, rng, position, count):
    """Return an operand. The first two cover every pair of edge values, and the rest is random."""
    values, places = _random_bits(dtype, rng, count), np.arange(PAIRS)
    if is_float(dtype):
        ordinary = (count - PAIRS) * 2 // 3
        values[-ordinary:] = rng.uniform(-8, 8, ordinary).astype(dtype)
    values[:PAIRS] = _edges(dtype)[(places // 10**position + position // 2 * places * 3) % 10]
    return values


def unary_operand(dtype, rng, count):
    """Return the operand of a unary function: edge values, ties, then many magnitudes."""
    values = _random_bits(dtype, rng, count)
    if is_float(dtype):
        sizes = np.resize([1, 1, 4, 4, 30, 1e-3, 1e4], count)
        values = (rng.uniform(-0.5, 1, count) * sizes).astype(dtype)
        values[10:16] = [-1, 1.5, 2.5, -0.5, 2, 255]
    else:
        values >>= (rng.integers(0, 8 * values.itemsize, count)).astype(dtype)
    values[:10] = _edges(dtype)
    return values


def exact_operand(dtype, rng, count):
    """Return small integers, whose sums are exact in any order and any type."""
    return rng.integers(0 if np.dtype(dtype).kind == "u" else -3, 4, count).astype(dtype)
