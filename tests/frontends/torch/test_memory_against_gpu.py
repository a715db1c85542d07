"""The allocator and the operators' use of memory, compared with a GPU's recorded figures."""

import gc
import json
from pathlib import Path

import pytest
import torch
from support import allocator_traces, memory_workloads
from support.commands import python

pytestmark = pytest.mark.emulator
HERE = Path(__file__).parent
WORKLOADS = json.loads((HERE / "memory_workloads.json").read_text())
DIFFERENT = {"rms_norm", "linear_strided", "bce_logits"}  # as docs/emulator.md says
# Later releases than the record's need less for these, in code that the CPU and CUDA share.
LEANER_SINCE = {"l1", "mean_as_double", "mse", "mse_sum", "smooth_l1", "square"}
REPLAY = """
import json, sys
from allocator_traces import replay
print(json.dumps(list(replay(json.load(open(sys.argv[1]))["runs"]))))
"""


@pytest.mark.slow
def test_the_allocator_follows_the_gpu_step_for_step():
    record = HERE / "allocator_traces.json"
    theirs = [step for run in json.loads(record.read_text())["runs"] for step in run]
    done = python("-c", REPLAY, record, cwd=Path(allocator_traces.__file__).parent)
    assert done.returncode == 0, done.stderr
    for number, (our, their) in enumerate(zip(json.loads(done.stdout), theirs, strict=True)):
        if isinstance(their, dict):  # the totals. A GPU counts a merge as several changes
            kept = [name for name in their if not name.startswith(("inactive_split", "num_sync"))]
            our, their = ({name: stats.get(name) for name in kept} for stats in (our, their))
        assert our == their, f"step {number}"


@pytest.fixture(scope="module", autouse=True)
def no_garbage():
    gc.collect()


@pytest.mark.parametrize("mode", memory_workloads.MODES)
@pytest.mark.parametrize("name", sorted(memory_workloads.WORKLOADS.keys() - DIFFERENT))
@pytest.mark.slow
def test_a_layer_holds_and_peaks_as_on_the_gpu(name, mode):
    ours, theirs = memory_workloads.measure(name, mode), WORKLOADS[f"{name} {mode}"]
    if name in LEANER_SINCE and torch.__version__ > WORKLOADS["torch"]:
        theirs = list(map(min, ours, theirs))
    assert ours == pytest.approx(theirs, rel=0.03, abs=4096)


@pytest.mark.parametrize("name", memory_workloads.OPTIMIZERS)
def test_an_optimizer_holds_and_peaks_as_on_the_gpu(name):
    ours = memory_workloads.measure_optimizer(name)
    assert ours == pytest.approx(WORKLOADS[name], rel=0.03, abs=4096)
