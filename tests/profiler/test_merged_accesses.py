"""Shared-memory accesses are counted as the machine code makes them."""

import csv
import importlib.util
import re
import subprocess
from pathlib import Path

import pytest
from support import shared_kernels
from support.kernels import emulate, from_cuda, kinds
from support.shared_kernels import KERNELS, METRICS, arrays, filled

from gpulearn.ptx import ptxas, sass

with Path(shared_kernels.__file__).with_suffix(".csv").open() as file:
    NSIGHT = {row["kernel"]: {m: int(row[m]) for m in METRICS} for row in csv.DictReader(file)}
# The count is for sm_80's machine code, and the H100 ran sm_90's.
WITHIN_3_PERCENT = ("sgemm 4 x 4, padded a", "long loop")


def report_of(name, **options):
    source, threads = KERNELS[name]
    return emulate(source, 1, threads, *arrays(), **options)


@pytest.mark.parametrize("name", KERNELS)
def test_wavefronts_equal_what_nsight_compute_counted(name):
    counters = report_of(name).counters
    expected = pytest.approx(NSIGHT[name], rel=0.03) if name in WITHIN_3_PERCENT else NSIGHT[name]
    assert {counter: counters[counter] for counter in METRICS} == expected


@pytest.mark.parametrize(
    ("name", "has_conflict"),
    [
        ("sgemm 4 x 4", False),
        ("fours", False),
        ("stores of four", False),
        ("fours, run-time offset", True),
        ("fours, volatile", True),
        ("transpose, 4 rows side by side", True),
    ],
)
def test_advice_names_only_the_conflicts_that_remain(name, has_conflict):
    assert kinds(report_of(name)) == [("bank-conflict", "advice")] * has_conflict


def test_pictures_and_lines_agree_with_the_totals():
    report = report_of("sgemm 4 x 4", trace=True)
    loads = [r for r in report.trace.requests if (r.region.space, r.kind) == ("shared", "read")]
    assert {(line.width, line.is_merged) for line in loads} == {(16, True)}
    assert sum(line.count for line in loads) == report.counters["shared_load_requests_16B"] == 512
    assert sum(line["shared_load_wavefronts"] for line in report.by_line.values()) == 1536


def test_the_busiest_thread_is_charged_for_each_element():
    assert report_of("reduction, by one thread").counters["busiest_thread_shared_accesses"] == 264


CALLS = (
    "__device__ __noinline__ float pair(int t) { __shared__ float p[512]; p[t] = t;"
    "__syncthreads(); return p[2 * t % 256] / p[2 * t % 256 + 1]; }\n"
    + filled('sum = pair(t) / s[t]; if (sum < 0) printf("%f", s[4 * t] + s[4 * t + 1]);')[0]
)


@pytest.mark.parametrize("source", [KERNELS["fours of shorts"][0], CALLS], ids=["shorts", "calls"])
def test_the_cubin_reader_agrees_with_nvdisasm(source, tmp_path):
    text = sass.numbered(from_cuda(source).ptx)
    (tmp_path / "k.ptx").write_bytes(ptxas.for_ptxas(text))
    options = ["-arch=sm_80", "-lineinfo", "--entry=k", "-o", "k.cubin", "k.ptx"]
    subprocess.run([ptxas.find_tool("ptxas"), *options], cwd=tmp_path, check=True)
    tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
    listing = subprocess.check_output([tools / "nvdisasm", "-c", "-g", tmp_path / "k.cubin"])
    widths, expected, line = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}, [], 0
    for number, size in re.findall(r", line (\d+)|\b(?:LDS|STS)\b\.?(\w*)", listing.decode()):
        if number:
            line = int(number)
        else:
            expected.append((line, widths.get(size, 4)))
    assert len(expected) > 8
    assert sass.shared_accesses((tmp_path / "k.cubin").read_bytes(), "k") == expected
