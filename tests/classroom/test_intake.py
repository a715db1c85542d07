"""Every student, and every file, gets a submission. Whose a file is, is never guessed."""

import unicodedata

import pytest
from support.submissions import (
    ADD,
    CANVAS,
    MOODLE,
    answer,
    notebook,
    results,
    roster_of,
    works_in,
    written,
    zipped,
)

from gpulearn.classroom.intake.matching import Directory
from gpulearn.classroom.records import Student
from gpulearn.findings import UsageError


@pytest.fixture(params=["folder", "zip", "wrapped zip", "folder of a zip"])
def submit(request, tmp_path):
    def make(files):
        if request.param == "folder":
            return written(tmp_path / "in", files)
        if request.param == "wrapped zip":
            files = {f"week 3/{name}": data for name, data in files.items()}
            files["__MACOSX/week 3/._x.py"] = b"\0"
        root = written(tmp_path / "in", {"submissions.zip": zipped(files)})
        return root if request.param == "folder of a zip" else root / "submissions.zip"

    return make


def test_a_file_a_folder_or_a_zip_for_each_student(submit):
    files = {
        "ida.py": answer(1),
        "Zoë M/hw/a.ipynb": notebook(answer(2)),
        "an.zip": zipped({"x/inner.zip": zipped({"a.py": answer(3)})}),
        "ida (1).py": answer(1),
        "bo.pdf": b"%PDF",
        ".DS_Store": b"\0",
    }
    works = works_in(submit(files))
    assert {key: results(work) for key, work in works.items()} == {
        "ida": [1],
        "Zoë M": [2],
        "an": [3],
        "bo": [],
    }
    assert (works["bo"].state, works["bo"].reason) == (
        "refused",
        "There is no notebook or Python file, only bo.pdf.",
    )


def test_canvas_goes_by_id_and_a_later_upload_replaces_an_earlier(submit, tmp_path):
    files = {
        "quillida_101_99_hw.py": answer("old"),
        "quillida_LATE_101_100_hw-1.py": answer("new"),
        "mullerzoe_102_7_a.py": answer("a"),
        "mullerzoe_102_8_b.py": answer("b"),
        "voan_104_9_3_4_hw.ipynb": notebook(answer(4)),
        "gonegus_999_5_hw.py": answer(5),
    }
    works = works_in(submit(files), roster_of(tmp_path, CANVAS))
    assert {key: results(work) for key, work in works.items()} == {
        "Quill, Ida": ["new"],
        "Müller, Zoë": ["a", "b"],
        "Vo, An (103)": [],
        "Vo, An (104)": [4],
        "gonegus": [5],
    }
    assert [key for key, work in works.items() if work.is_marked_late] == ["Quill, Ida"]
    assert [key for key, work in works.items() if work.review_reasons] == ["gonegus"]
    assert works["Vo, An (103)"].state == "missing"


def test_moodle_folders_old_and_new(submit, tmp_path):
    files = {
        "Ida Quill_11_assignsubmission_file_/a.py": answer(1),
        "Ida Quill_11_assignsubmission_onlinetext/onlinetext.html": "<p>Sorry</p>",
        "Participant_12_assignsubmission_file_hw.py": answer(2),
    }
    works = works_in(submit(files), roster_of(tmp_path, MOODLE))
    assert {key: results(work) for key, work in works.items()} == {
        "Ida Quill": [1],
        "Zoë Müller": [2],
    }
    assert works["Ida Quill"].submitted.hour == 14


def test_sections_exports_may_lie_side_by_side(tmp_path):
    files = {f"{section}/s{n}_{n}_9_a.py": answer(n) for n, section in enumerate("AABB")}
    assert [results(work) for work in works_in(written(tmp_path, files)).values()] == [
        [0],
        [1],
        [2],
        [3],
    ]


def test_a_checkpoint_counts_only_if_it_is_all_there_is(tmp_path):
    files = {"an_1_5_a-checkpoint.py": answer(1), "bo.py": answer(2), "bo-checkpoint.py": answer(3)}
    assert [results(work) for work in works_in(written(tmp_path, files)).values()] == [[1], [2]]


def test_a_file_that_we_may_not_open_needs_review_and_is_never_a_zero(tmp_path, monkeypatch):
    def denied(path):
        raise PermissionError(13, "denied")

    monkeypatch.setattr("gpulearn.classroom.intake.archives._open", denied)
    (review_reason,) = works_in(written(tmp_path, {"an.py": answer(1)}))["an"].review_reasons
    assert "PermissionError" in review_reason


def test_without_a_roster_namesakes_stay_apart(tmp_path):
    files = {"voan_1_5_a.py": answer(1), "voan_2_6_a.py": answer(2), "bo_late_3_text.html": "hi"}
    assert list(works_in(written(tmp_path, files))) == ["bo", "voan (1)", "voan (2)"]


def test_two_accounts_of_one_name_are_not_merged(tmp_path):
    files = {"voan_1_5_a.py": answer(1), "voan_2_6_a.py": answer(2)}
    works = works_in(written(tmp_path / "in", files), roster_of(tmp_path, "name\nAn Vo\n"))
    assert {key: bool(work.review_reasons) for key, work in works.items()} == dict.fromkeys(
        ["An Vo", "voan (1)", "voan (2)"], True
    )


def test_a_file_of_two_namesakes_leaves_both_for_review(tmp_path):
    roster = roster_of(tmp_path, "name,id\nAn Vo,1001\nAn Vo,1002\nBo Li,1003\n")
    works = works_in(written(tmp_path / "in", {"An Vo.py": answer(1)}), roster)
    assert [bool(work.review_reasons) for work in works.values()] == [True, True, False, True]
    assert "An Vo (1001) or An Vo (1002)" in works["An Vo"].review_reasons[0]


def test_a_lone_students_folder_is_not_taken_for_the_class(tmp_path):
    works = works_in(written(tmp_path, {"ida/a.py": answer(1), "ida/b.py": "x = 1"}))
    assert works["ida"].answers[ADD.id].source == "ida/a.py"


CLASS = [
    Student("zoe", "Zoë Müller", ("20417", "zm@example.org")),
    Student("an1", "An Vo", ("3", "s1001")),
    Student("an2", "An Vo", ("4", "s1002", "avo")),
    Student("ida", "Ida King Quill", ("ida",)),
    Student("li", "李 明"),
    Student("oy", "Øystein O'Hara-Day"),
]


@pytest.mark.parametrize(
    ("label", "key"),
    [
        (unicodedata.normalize("NFD", "Müller, Zoë"), "zoe"),
        *((label, "zoe") for label in ("mullerzoe", "ZoeMueller_hw3", "020417", "zm", "hw3-20417")),
        ("an_vo_s1002", "an2"),
        ("an vo avo", "an2"),
        ("Ida Quill", "ida"),
        ("ida_final", "ida"),
        ("李明", "li"),
        ("oharaday_oystein", "oy"),
    ],
)
def test_a_name_is_known_in_any_order_or_spelling(label, key):
    assert Directory(CLASS).find(label).student.key == key


@pytest.mark.parametrize(
    ("label", "keys"),
    [
        ("an vo week 3", {"an1", "an2"}),
        ("Zoe Muller and Ida King Quill", {"zoe", "ida"}),
        ("zoe_muller_s1001", {"zoe", "an1"}),
        ("Zoe Miller", {"zoe"}),
        ("Quill", {"ida"}),
        ("Ida Brandt", {"ida"}),
        ("homework 3", set()),
    ],
)
def test_what_is_uncertain_only_has_candidates(label, keys):
    match = Directory(CLASS).find(label)
    assert (match.student, {student.key for student in match.candidates}) == (None, keys)


@pytest.mark.parametrize(
    ("name", "said"), [("no", "does not exist"), ("cut.zip", "whole zip"), ("e", "no submissions")]
)
def test_a_wrong_path_is_refused(name, said, tmp_path):
    written(tmp_path, {"cut.zip": zipped({"a.py": "1"})[:-9], "e/.DS_Store": ""})
    with pytest.raises(UsageError, match=said):
        works_in(tmp_path / name)
