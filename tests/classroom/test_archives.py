"""A bad archive is refused for its student alone, and nothing outside it is read or written."""

import io
import os
import stat
import struct
import tarfile
import tracemalloc
import zipfile

import py7zr
import pytest
from support.submissions import ADD, answer, results, works_in, written, zipped

from gpulearn.classroom.intake import archives


def link():
    info = zipfile.ZipInfo("b.py")
    info.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped({"a.py": answer(1), info: "../other.py"})


def patched(data, offset, value):
    """With one field of its first central record changed."""
    start = data.index(b"PK\x01\x02") + offset
    return data[:start] + value + data[start + len(value) :]


def nested(depth):
    return zipped({"a.zip": nested(depth - 1)} if depth > 1 else {"a.py": answer(1)})


GOOD = zipped({"a.py": answer(1)})
BAD = {
    "parent": (lambda: zipped({"a.py": answer(1), "x/../../b.py": ""}), "leads out"),
    "in litter": (lambda: zipped({"a.py": answer(1), "__MACOSX/../../b": ""}), "leads out"),
    "backslash": (lambda: zipped({"..\\b.py": answer(1)}), "leads out"),
    "absolute": (lambda: zipped({"/nowhere/b.py": answer(1)}), "leads out"),
    "drive": (lambda: zipped({"C:\\b.py": answer(1)}), "leads out"),
    "link": (link, "symbolic link"),
    "encrypted": (lambda: patched(GOOD, 8, b"\1"), "encrypted"),
    "cut short": (lambda: GOOD[:-30], "damaged"),
    "checksum": (lambda: patched(GOOD, 16, b"1234"), "damaged"),
    "claims much": (lambda: patched(GOOD, 24, struct.pack("<I", 1 << 30)), "256 MiB"),
    "bzip2": (lambda: zipped({"a.py": answer(1)}, zipfile.ZIP_BZIP2), "other than Deflate"),
    "many": (lambda: zipped(dict.fromkeys(map(str, range(10_001)), "")), "10,000 files"),
    "zips deep": (lambda: nested(4), "limit of 3"),
    "folders deep": (lambda: zipped({"a/" * 5000 + "a.py": ""}), "limit of 32"),
}


@pytest.mark.parametrize("kind", BAD)
def test_it_is_refused_with_its_cause_for_that_student_only(kind, tmp_path):
    make, said = BAD[kind]
    root = written(tmp_path, {"class.zip": zipped({"an.zip": make(), "bo.zip": nested(3)})})
    works = works_in(root / "class.zip")
    assert (works["an"].state, results(works["an"]), results(works["bo"])) == ("refused", [], [1])
    assert said in works["an"].reason
    assert [path.name for path in tmp_path.rglob("*")] == ["class.zip"]


def test_an_escape_from_the_class_zip_falls_on_its_own_folder(tmp_path):
    files = {"an/../../x.py": "", "an/a.py": answer(1), "bo/a.py": answer(2), "../y.py": answer(3)}
    works = works_in(written(tmp_path, {"c.zip": zipped(files)}) / "c.zip")
    assert {key: work.state for key, work in works.items()} == {
        "../y": "refused",
        "an": "refused",
        "bo": "present",
    }


def test_a_size_that_is_understated_is_never_unpacked(tmp_path):
    written(tmp_path, {"an.zip": patched(zipped({"a.py": b"#" * (40 << 20)}), 24, b"\x09\0\0\0")})
    written(tmp_path, {"bo.pdf": ""})
    tracemalloc.start()
    works = works_in(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "damaged" in works["an"].reason
    assert peak < 8 << 20


def test_bytes_are_counted_as_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    works = works_in(written(tmp_path, {"an/a.py": "#" * 600, "an/b.py": "#" * 600}))
    assert "unpacks to more than" in works["an"].reason


def test_links_and_pipes_in_a_folder_are_never_opened(tmp_path):
    root = written(tmp_path, {"an/a.py": answer(1), "bo/own.py": answer(2), "cy/note.md": ""})
    (root / "bo/theirs.py").symlink_to("../an/a.py")
    (root / "cy/theirs").symlink_to("../an")
    (root / "di.py").symlink_to("an/a.py")
    os.mkfifo(root / "ed.py")
    works = works_in(root)
    assert [results(work) for work in works.values()] == [[1], [2], [], [], []]
    assert all("is a link" in works[key].reason for key in ("cy", "di", "ed"))


def tarred(files, mode="w:gz"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            if text is None:
                info.type, info.linkname = tarfile.SYMTYPE, "python3"
            else:
                info.size = len(text)
            archive.addfile(info, io.BytesIO((text or "").encode()))
    return content.getvalue()


def seven_zipped(files, password=None):
    with py7zr.SevenZipFile(content := io.BytesIO(), "w", password=password) as archive:
        for name, text in files.items():
            archive.writestr(text, name)
    return content.getvalue()


FORMATS = {
    "tar.gz": tarred,
    "tgz": lambda files: tarred(files, "w"),  # a browser may have unpacked it
    "tar.bz2": lambda files: tarred(files, "w:bz2"),
    "tar.xz": lambda files: tarred(files, "w:xz"),
    "7z": seven_zipped,
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_other_archives_are_read_for_a_student_and_for_the_class(suffix, tmp_path):
    data = FORMATS[suffix]({"./an/größe/a.py": answer(1), "bo/a.py": answer(1), "bo/empty.txt": ""})
    root = written(tmp_path, {f"cy.{suffix}": data, f"di.{suffix}": data[:100]})
    works = works_in(root)
    assert (results(works["cy"]), works["di"].state) == ([1], "refused")
    assert works_in(root / f"cy.{suffix}")["an"].answers[ADD.id].source == "an/größe/a.py"


@pytest.mark.parametrize(
    ("name", "make", "said"),
    [
        ("an.tar.gz", lambda: tarred({"a.py": "#" * 200_000}), "unpacks to more"),
        ("an.7z", lambda: seven_zipped({"a.py": "#" * 200_000}), "unpacks to more"),
        ("an.tar.gz", lambda: tarred({"../a.py": ""}), "leads out"),
        ("an.tar.gz", lambda: tarred({"a.py": None}), "symbolic link"),
        ("an.7z", lambda: seven_zipped({"a.py": "1"}, "secret"), "encrypted"),
    ],
)
def test_other_archives_have_the_same_limits(name, make, said, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 100_000)
    assert said in works_in(written(tmp_path, {name: make(), "bo.py": ""}))["an"].reason


@pytest.mark.parametrize("folder", ["venv", "my-env"])
@pytest.mark.parametrize("name", ["an.zip", "an.tar.gz"])
def test_a_virtual_environment_counts_for_nothing(name, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILES", 10)
    files = {f"{folder}/lib/{number}.py": answer(2) for number in range(12)}
    files |= {f"{folder}/pyvenv.cfg": "", "a.py": answer(1)}
    data = zipped(files) if name == "an.zip" else tarred(files | {f"{folder}/bin/python": None})
    assert results(works_in(written(tmp_path, {name: data, "bo.py": ""}))["an"]) == [1]


def test_an_archive_that_cannot_be_opened_is_for_the_instructor(tmp_path):
    work = works_in(written(tmp_path, {"an.rar": b"Rar!"}))["an"]
    assert work.review_reasons
    assert "an.rar is an archive that gpulearn cannot open" in work.reason
