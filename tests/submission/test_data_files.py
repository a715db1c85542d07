"""The CUDA C++ files that an answer reads travel with it, and count as part of it."""

import pytest

from gpulearn.submission.extraction import Outline, extract_answer
from gpulearn.submission.modules import local_files_in
from gpulearn.submission.normal_form import normalize
from gpulearn.submission.slicing import Program

READS, CHECK = "def entry(): return open('add.cu').read()", "gpulearn.check('part/one')"
COLAB = "# Commented out IPython magic to ensure Python compatibility.\n# %%writefile add.cu\n# a\n"


def extracted(folder, *texts):
    cells = [(f"cell {number}", text) for number, text in enumerate(texts)]
    return extract_answer(
        Program(cells), Outline("entry", "part/one"), (), local_files_in(folder, cells)
    ).code


def files_of(code):
    return {chunk.file: chunk.text.split() for chunk in code if chunk.is_data}


@pytest.mark.parametrize("path", ["'src/add.cu'", "Path('src') / 'add.cu'", "f'src/{\"add\"}.cu'"])
def test_only_named_files_and_their_headers_are_taken(path, tmp_path):
    (tmp_path / "src").mkdir()
    for name, text in {"add.cu": '#include "a.cuh"', "a.cuh": "x", "old_add.cu": "y"}.items():
        (tmp_path / "src" / name).write_text(text)
    code = extracted(tmp_path, f"def entry(): return open({path})")
    assert list(files_of(code)) == ["src/a.cuh", "src/add.cu"]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([READS], ["disk"]),
        (["%%writefile add.cu\na", READS], ["a"]),
        ([READS, "%%writefile './add.cu'\na"], ["a"]),
        (["%%writefile add.cu\na", "%%writefile -a add.cu\nb", READS], ["a", "b"]),
        (["%%writefile add.cu\na", READS, CHECK, "%%writefile add.cu\nb"], ["a"]),
        (["%%writefile add.cu\na", READS, "%%writefile add.cu\nb", CHECK], ["b"]),
        (["%%writefile ../add.cu\na", READS], ["disk"]),
        ([f"{COLAB}\n{READS}"], ["a"]),
    ],
)
def test_a_written_file_counts_as_it_was_at_the_check(cells, words, tmp_path):
    (tmp_path / "add.cu").write_text("disk")
    assert files_of(extracted(tmp_path, *cells)) == {"add.cu": words}


def test_the_normal_form_follows_the_file_but_not_its_comments(tmp_path):
    first, commented, changed = (
        normalize(extracted(tmp_path, f"%%writefile add.cu\n{text}", READS)).digest
        for text in ("a + b;", "a + b; // sum", "a - b;")
    )
    assert first == commented != changed
