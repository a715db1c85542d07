"""Installing the device in a fresh process, and forking it."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, sys
# As in the grader's fork server.
os.environ.update({f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")})
os.environ["CUDA_VISIBLE_DEVICES"] = ""
import torch, warnings
from gpulearn.device.emulated import current_device
from gpulearn.frontends.torch import install, warm_up

install()
install()
assert (torch.ones(0, device="cuda") + 1).is_cuda
assert "torch._dynamo" not in sys.modules
torch.manual_seed(3)
assert torch.cuda.initial_seed() == 3
current_device().counters.clear()

warm_up()
assert not current_device().counters and current_device().peak_bytes == 0
assert len(os.listdir("/proc/self/task")) == 1  # native threads too

def train():
    weight = torch.ones(2, device="cuda", requires_grad=True)
    weight.sum().backward()
    torch.optim.SGD([weight], lr=1.0).step()
    return weight.tolist() == [0, 0]

assert train()
warnings.filterwarnings("ignore", ".*multi-threaded")  # beside a real driver, autograd has a thread
if os.fork() == 0:
    os._exit(0 if train() else 1)
assert os.wait()[1] == 0
"""


@pytest.mark.emulator
@pytest.mark.slow
def test_a_warm_process_trains_after_a_fork_and_exits_cleanly():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
