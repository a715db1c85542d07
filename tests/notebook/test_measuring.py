"""A lesson's figures come from the card where it can give them, and else from the record."""

import json

import numpy as np
import pytest

from gpulearn.device.detection import Gpu
from gpulearn.findings import UsageError
from gpulearn.notebook import measuring
from gpulearn.timing import record

OLD, NEW = (
    Gpu(name, fields, 1 << 30, "1", (13, 0)) for name, fields in [("T4", (7, 5)), ("L4", (8, 9))]
)


@pytest.fixture(autouse=True)
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "SHIPPED", tmp_path / "shipped.json")
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path))
    monkeypatch.delenv("GPULEARN_RECORD", raising=False)
    entry = record.Measurement("H100", "2026-01-02", [1])
    record.add_to_record(record.SHIPPED, "measurements", {"known": entry})


def test_without_a_card_the_function_is_not_called_and_the_record_is_labelled():
    found = measuring.measured("known", lambda: 1 / 0, None)
    assert found.values == [1] and found.source.startswith("Recorded on an H100 on 2026-01-02")


def test_a_card_gives_the_types_that_its_record_will(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULEARN_RECORD", str(path := tmp_path / "new.json"))
    found = measuring.measured("known", lambda: {512: (np.float32(2), np.arange(2))}, NEW)
    assert found.source == "Measured on this machine's L4."
    saved = json.loads(path.read_text())["measurements"]["known"]["values"]
    assert found.values == saved == {"512": [2.0, [0, 1]]}


def test_a_card_that_lacks_a_format_is_passed_over_and_told_why(capsys):
    assert measuring.if_able(NEW, "fp8") is NEW and measuring.if_able(OLD, None) is OLD
    assert measuring.if_able(OLD, "tf32") is None
    assert capsys.readouterr().out == "Your T4 has no TF32.\n"


def test_a_card_that_runs_out_of_memory_falls_back_to_the_record(capsys):
    def greedy():
        raise MemoryError

    assert measuring.measured("known", greedy, OLD).recorded
    assert "too little free memory" in capsys.readouterr().out
    with pytest.raises(ZeroDivisionError):
        measuring.measured("known", lambda: 1 / 0, OLD)


def test_figures_that_nobody_measured_cannot_be_read():
    for read in (lambda times: times["kernel"], dict, list, lambda times: times.items()):
        with pytest.raises(UsageError, match="none was recorded as 'new'"):
            read(measuring.timed("new", dict, "host", None).milliseconds)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: measuring.if_able(None, "fp4"), "one of tf32"),
        (lambda: measuring.timed("known", dict, "wall", None), "one of host, device"),
        (lambda: measuring.measured("known", object, NEW), "must be numbers"),
    ],
)
def test_bad_arguments_are_named(call, said):
    with pytest.raises(UsageError, match=said):
        call()


def test_a_record_from_before_measurements_opens_and_keeps_its_entries(tmp_path):
    timing = {"card": "H200", "date": "2026-01-01", "milliseconds": {"kernel": 1.0}}
    record.SHIPPED.write_text(json.dumps({"format": 1, "exercises": {}, "lessons": {"a": timing}}))
    assert record.recorded_measurement("known") is None
    record.add_to_record(record.SHIPPED, "measurements", {"b": record.Measurement("L4", "d", 2)})
    assert record.recorded_lesson("a").milliseconds == {"kernel": 1.0}
