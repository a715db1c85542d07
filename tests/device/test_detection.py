import pytest

from gpulearn.device import detection
from gpulearn.findings import UsageError

T4 = detection.Gpu("Tesla T4", (7, 5), 16 << 30, "550.54", (12, 4))


@pytest.mark.parametrize(("wanted", "chosen"), [("", T4), ("gpu", T4), ("emulator", None)])
def test_the_environment_overrides_the_choice(wanted, chosen, monkeypatch):
    monkeypatch.setattr(detection, "find_gpu", lambda: T4)
    monkeypatch.setenv("GPULEARN_DEVICE", wanted)
    assert detection.chosen_gpu() is chosen


@pytest.mark.parametrize(("wanted", "said"), [("gpu", "no NVIDIA GPU"), ("cpu", "emulator or gpu")])
def test_a_choice_that_cannot_be_met_is_an_error(wanted, said, monkeypatch):
    monkeypatch.setattr(detection, "find_gpu", lambda: None)
    monkeypatch.setenv("GPULEARN_DEVICE", wanted)
    with pytest.raises(UsageError, match=said):
        detection.chosen_gpu()


def test_an_old_gpu_runs_all_but_triton():
    assert (T4.runs("numba"), T4.runs("triton")) == (True, False)
