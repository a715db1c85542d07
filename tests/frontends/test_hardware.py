import pytest

from gpulearn.findings import UsageError
from gpulearn.frontends import hardware

T4 = hardware.Card("Tesla T4", (7, 5), 16 << 30, "550.54", (12, 4))


@pytest.mark.parametrize(("wanted", "chosen"), [("", T4), ("gpu", T4), ("emulator", None)])
def test_the_environment_overrides_the_choice(wanted, chosen, monkeypatch):
    monkeypatch.setattr(hardware, "find_card", lambda: T4)
    monkeypatch.setenv("GPULEARN_DEVICE", wanted)
    assert hardware.chosen_card() is chosen


@pytest.mark.parametrize(("wanted", "said"), [("gpu", "no NVIDIA GPU"), ("cpu", "emulator or gpu")])
def test_a_choice_that_cannot_be_met_is_an_error(wanted, said, monkeypatch):
    monkeypatch.setattr(hardware, "find_card", lambda: None)
    monkeypatch.setenv("GPULEARN_DEVICE", wanted)
    with pytest.raises(UsageError, match=said):
        hardware.chosen_card()


def test_an_old_card_runs_all_but_triton():
    assert (T4.runs("numba"), T4.runs("triton")) == (True, False)
