"""`printf` and `assert`, and the features that are refused by name."""

import numpy as np
import pytest
from support.kernels import blamed, emulate, fresh, from_cuda, kinds

GROUPS = "#include <cooperative_groups.h>\nusing namespace cooperative_groups;"


def run(line, header="", unoptimized=False, out=None):
    source = f"{header}\n__global__ void k(long long* out) {{\nint t = threadIdx.x;\n{line}\n}}"
    out = np.zeros(8, np.int64) if out is None else out
    return emulate(from_cuda(source, unoptimized), 1, 8, out)


def test_a_failed_assertion_shows_its_expression_and_thread():
    stopped = run("assert(t + out[t] < 5);").stopped
    assert stopped.message == "an assertion failed in k: t + out[t] < 5"
    assert stopped.locations[0].note == "block 0, thread 5 stops"


@pytest.mark.parametrize("line", ["if (t == 3) __trap();", "if (t == 3) __brkpt();"])
def test_a_trap_stops_the_kernel(line):
    stopped = run(line).stopped
    assert stopped.kind == "exception" and blamed(stopped) == [line]


def test_printing_a_value_that_nothing_wrote_is_a_use():
    line = 'printf("%d %lld\\n", t, out[t]);'
    assert kinds(run(line)) == []
    assert kinds(run(line, out=fresh(8, np.int64))) == [("uninitialized-read", "error")]


def test_a_format_with_no_meaning_is_printed_as_it_is():
    assert run('if (!t) printf("%n %y %d%", 4);').printed == "%n %y 4%"


@pytest.mark.parametrize(
    ("line", "header", "words"),
    [
        ("out[t] = clock();", "", "clock()"),
        ("out[t] = clock64();", "", "clock64()"),
        (
            "out[t] = cuda::std::chrono::system_clock::now().time_since_epoch().count();",
            "#include <cuda/std/chrono>",
            "keeps no time",
        ),
        ("out[t] = tex2D<float>(out[0], t, t);", "", "tex2D()"),
        ("surf2Dwrite(1.0f, out[0], t, t);", "", "surface"),
        ("out[t] = (long long)malloc(8);", "", "malloc"),
        ("out[t] = (long long)new int;", "", "new or delete"),
    ],
)
def test_a_missing_feature_is_refused_by_its_cuda_name(line, header, words):
    (finding,) = run(line, header).findings
    assert finding.is_our_fault and words in finding.message and blamed(finding) == [line]


def test_a_grid_group_serves_for_indices_and_only_its_barrier_needs_a_cooperative_launch():
    line = "auto grid = this_grid(); if (out[t]) grid.sync(); out[grid.thread_rank()] = t + 1;"
    out = np.zeros(8, np.int64)
    assert kinds(run(line, GROUPS, unoptimized=True, out=out)) == []
    assert out.tolist() == list(range(1, 9))
    (finding,) = run(line, GROUPS, out=out).findings
    assert finding.kind == "bad-launch" and "not cooperative" in finding.message
    assert blamed(finding) == [line]
