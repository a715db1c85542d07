"""Checks what lesson 21 says of the recorded runs, of the compiler, and of mistakes on a GPU."""

import re
from collections import Counter

import pytest
from support.commands import python

from gpulearn.course import catalogue
from gpulearn.emulator.launch import Source
from gpulearn.frontends.cupy.nvrtc import compile_to_ptx
from gpulearn.timing.record import recorded_exercises, recorded_lesson

LESSON = next(
    path for path in catalogue.lesson_sources() if path.stem == "21_raw_kernels"
).read_text()
ON_A_GPU = """
import os
import cupy as cp, numpy as np

def attempt(call):
    try:
        print(call(), flush=True)
    except Exception as error:
        print(str(error).partition(": ")[2], flush=True)

def launch(kernel, pixels, gain, threads=32):
    kernel((1,), (threads,), (pixels, gain, out, np.int32(4)))

narrow, wide = cp.RawKernel({narrow!r}, "brighten"), cp.RawKernel({wide!r}, "brighten_wide")
pixels, out, half = cp.ones(8, "f"), cp.ones(4, "f"), np.float32(0.5)
attempt(lambda: launch(narrow, pixels, half, threads=2048))
attempt(lambda: launch(narrow, pixels, 2.0) or out.tolist())
attempt(lambda: launch(narrow, cp.ones(4), half) or out.tolist())
attempt(lambda: launch(wide, pixels[1:], half))
for call in (out.get, pixels.get, lambda: launch(narrow, pixels, half)):
    attempt(call)
os._exit(0)
"""


def source(name):
    return re.search(rf'^{name} = r"""(.*?)"""', LESSON, re.DOTALL | re.MULTILINE)[1]


def widths():
    times = recorded_lesson("raw_widths").milliseconds
    return (
        times["a float for each thread"],
        times["a float4 for each thread"],
        times["a plain copy"],
    )


def test_the_pool_is_over_ten_times_as_fast_as_the_driver():
    times = recorded_lesson("raw_allocators").milliseconds
    assert times["cudaMalloc and cudaFree"] > 10 * times["cp.empty, from the pool"]


def test_vectorized_loads_gain_a_tenth_and_come_within_a_twentieth_of_a_copy():
    narrow, wide, copy = widths()
    assert narrow > 1.1 * wide and copy / wide > 0.95


@pytest.mark.parametrize("name", ["cuda/vector_add", "cuda/copy_float4"])
def test_several_narrow_loads_or_one_vectorized_reach_the_copy_rate(name):
    assert recorded_exercises()[name].share_of_copy > 0.9


def test_the_listing_has_the_instructions_that_the_compiler_makes():
    ptx, _ = compile_to_ptx(Source("", "", source("BRIGHTEN")), (), ())
    listing = re.search(r"# (mad\.lo.*?)# ```", LESSON, re.DOTALL)[1]
    opcode = r"\b(?:mad|setp|mul|add|min|ld\.global|st\.global)\.\w[\w.]*|\bbra\b"
    assert Counter(re.findall(opcode, listing)) == Counter(re.findall(opcode, ptx))


@pytest.mark.gpu
def test_a_gpu_misreads_in_silence_and_reports_a_fault_late_and_for_good():
    script = ON_A_GPU.format(narrow=source("BRIGHTEN"), wide=source("WIDE"))
    assert python("-c", script).stdout.splitlines() == [
        "invalid argument",
        "[0.0, 0.0, 0.0, 0.0]",
        "[0.0, 0.9375, 0.0, 0.9375]",
        "None",
        *["misaligned address"] * 3,
    ]
