from pathlib import Path

import pytest

from gpulearn import storage


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "f").write_text("old")
    monkeypatch.setattr(Path, "replace", lambda *arguments: open("/"))  # noqa: PTH123, SIM115
    with pytest.raises(IsADirectoryError):
        storage.write_atomically(path, "new")
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("f", "old")]


def test_the_cache_is_used_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path))
    assert [storage.cached("shelf", 1, lambda it=it: it) for it in ("first", "second")] == [
        "first"
    ] * 2
    (entry,) = (tmp_path / "shelf").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert storage.cached("shelf", 1, lambda: "third") == "third"


def test_an_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path / "file"))
    assert storage.cached("shelf", 1, lambda: "made") == "made"
