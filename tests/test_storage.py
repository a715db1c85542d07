"""Atomic writes, the compile cache, and the decoding of files as people save them."""

from pathlib import Path

import pytest

from gpulearn import storage


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "f").write_text("old")
    monkeypatch.setattr(Path, "replace", lambda *arguments: open("/"))  # noqa: PTH123, SIM115
    with pytest.raises(IsADirectoryError):
        storage.write_atomically(path, "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]


def test_the_cache_is_used_and_replaces_a_damaged_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path))
    assert [
        storage.cached("namespace", 1, lambda text=text: text) for text in ("first", "second")
    ] == ["first"] * 2
    (entry,) = (tmp_path / "namespace").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert storage.cached("namespace", 1, lambda: "third") == "third"


def test_an_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path / "file"))
    assert storage.cached("namespace", 1, lambda: "made") == "made"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "# coding: utf-8\nx = '“größe” – 5 €'\n"])
def test_the_documented_encodings_give_the_same_text(text, encoding):
    data = text.replace("\n", "\r\n").encode(encoding)
    assert storage.decode_text(data, "a") == storage.decode_source(data, "a") == text


@pytest.mark.parametrize("start", ["", "#!/usr/bin/env python\r", "\n"])
def test_a_coding_line_names_the_encoding_of_source(start):
    data = f"{start}# -*- coding: cp1250 -*-\nname = 'Łódź'".encode("cp1250")
    assert storage.decode_source(data, "a").endswith("'Łódź'")


def test_a_declaration_inside_the_text_changes_nothing():
    text = '<meta charset="koi8-r">\n\n# coding: cp1250\né'
    assert storage.decode_source(text.encode(), "a") == text
    assert storage.decode_source(text.encode("cp1252"), "a") == text
    assert storage.decode_source("# coding: nonsense\né".encode(), "a").endswith("é")
