"""What a student's page and the class report say, and what they keep back."""

from dataclasses import replace

from bs4 import BeautifulSoup

from gpulearn.classroom import mistakes, pages
from gpulearn.classroom.records import (
    Document,
    ExerciseMark,
    GradeRow,
    Lateness,
    Question,
    Student,
    WrittenMark,
)
from gpulearn.findings import Finding, Location
from gpulearn.grading import hidden
from gpulearn.grading.verdict import Verdict

ADD = "numba/vector_add"
OUT_OF_BOUNDS = Finding(
    "out-of-bounds",
    "thread 9 of add writes out[9]",
    (Location("notebook, cell 2", 7, "writes", "out[i] = 0"),),
    "Guard the index with `if i < out.size`, since the last block has threads to spare.",
)


def row(key, *findings, **changes):
    verdict = Verdict(ADD, "failed" if findings else "passed", findings)
    mark = ExerciseMark(
        ADD, "Add two vectors", 0 if findings else 10, 10, verdict, "hw.ipynb", lesson=7
    )
    return replace(GradeRow(Student(key, key), "graded", "", mark.points, 10, (mark,)), **changes)


def soup(path):
    return BeautifulSoup(path.read_text(), "html.parser")


def words(path):
    return " ".join(soup(path).body.get_text().split())


def test_a_page_teaches_and_gives_the_points_the_lateness_and_the_comment(tmp_path):
    late = row(
        "Ida", OUT_OF_BOUNDS, score=2.5, lateness=Lateness(2, 0.8), comment="Come and see me"
    )
    pages.write_feedback(tmp_path, "Week 3", [late])
    text = words(tmp_path / "feedback/Ida.html")
    for part in ("2.5 of 10", "2 days late", "by 0.8", "Come and see me", "cell 2, line 7"):
        assert part in text
    for part in (
        "out[i] = 0",
        "Guard the index with if i < out.size, since",
        "On a GPU",
        "Revisit lesson 7",
    ):
        assert part in text


def test_a_page_keeps_back_other_students_and_the_graders_traceback(tmp_path):
    mark = ExerciseMark(
        ADD, "Add", None, 10, Verdict(ADD, "grader-error", note="Traceback: SECRET")
    )
    told = {"flags": ("SECRET",), "remarks": ("SECRET",), "reason": "may be from SECRET"}
    pages.write_feedback(
        tmp_path, "T", [row("Ida", status="needs-review", score=None, marks=(mark,), **told)]
    )
    text = (tmp_path / "feedback/Ida.html").read_text()
    assert "SECRET" not in text + pages.feedback_text(mark)
    assert "This is not a zero" in text


def test_a_students_text_stays_text(tmp_path):
    evil = '"><script>`<img src=x>`</script>\x1b\ud800'
    finding = Finding(evil, evil, (Location(evil, 1, evil, evil),), evil, case=evil)
    verdict = Verdict(ADD, "failed", (finding,), output=evil, note=evil)
    marks = (ExerciseMark(ADD, evil, None, 1, verdict, evil, evil),)
    told = {"reason": evil, "comment": evil, "flags": (evil,), "remarks": (evil,)}
    written = (WrittenMark(Question(evil, evil, 1), (Document(evil, evil),)),)
    rows = [row(evil, status="refused", marks=marks, written=written, **told)]
    pages.write_feedback(tmp_path, evil, rows)
    pages.write_report(tmp_path, evil, rows)
    paths = list(tmp_path.rglob("*.html"))
    assert len(paths) == 4
    for path in paths:
        assert not soup(path).select("script, img, link")
        assert "<script>" in words(path)
        assert "\x1b" not in path.read_text()


def test_file_names_are_safe_and_unique_and_the_report_links_to_them(tmp_path):
    keys = ["../x", "a b", "A/B", "CON", "", "李" * 300, "Zoë"]
    rows = [row(key, flags=("flag",)) for key in keys]
    pages.write_feedback(tmp_path, "T", rows)
    pages.write_report(tmp_path, "T", rows)
    names = {path.name.casefold() for path in (tmp_path / "feedback").iterdir()}
    assert len(names) == len(keys)
    assert "zoë.html" in names and "con.html" not in names
    assert (
        soup(tmp_path / "report.html").find("a", string="Zoë")["href"] == "feedback/Zo%C3%AB.html"
    )


def test_only_our_own_pages_are_removed_or_replaced(tmp_path):
    pages.write_feedback(tmp_path, "T", [row("Ida"), row("An")])
    folder = tmp_path / "feedback"
    (folder / "An sent.html").write_bytes((folder / "An.html").read_bytes())
    (folder / "Bo.html").write_text("mine")
    pages.write_feedback(tmp_path, "T", [row("Ida"), row("Bo")])
    stems = sorted(path.name.partition(".")[0] for path in folder.iterdir())
    assert (stems, (folder / "Bo.html").read_text()) == (["An sent", "Bo", "Bo", "Ida"], "mine")


def test_mistakes_are_grouped_by_cause_and_not_by_line_or_name():
    moved = replace(
        OUT_OF_BOUNDS, message="thread 3 of k reads y[40]", locations=(Location("a.py", 30),)
    )
    other = replace(OUT_OF_BOUNDS, hint="A negative index counts from the end only in Python.")
    raised = [
        Finding("exception", text) for text in ("NameError: a", "NameError: b", "TypeError: a")
    ]
    rows = [row("a", OUT_OF_BOUNDS, moved), row("b", moved), row("c", other, moved)]
    rows += [row(str(number), finding) for number, finding in enumerate(raised)]
    found = mistakes.commonest([(graded.student, graded.marks[0]) for graded in rows])
    assert ["".join(student.key for student in mistake.students) for mistake in found] == [
        "abc",
        "01",
        "c",
        "2",
    ]


def test_an_exception_on_hidden_inputs_is_not_grouped_with_crashes():
    crash = Finding("exception", "the process running the code died (Aborted)")
    rows = [row("a", crash), row("b", *hidden.redact([crash], []))]
    assert len(mistakes.commonest([(graded.student, graded.marks[0]) for graded in rows])) == 2


def test_budgets_that_share_a_hint_are_different_causes():
    spent = ["1,200 sectors loaded", "90 sectors loaded", "90 sectors stored"]
    findings = [
        Finding("over-budget", f"{count}, where the reference has 5", hint="Less.")
        for count in spent
    ]
    rows = [row(str(number), finding) for number, finding in enumerate(findings)]
    found = mistakes.commonest([(graded.student, graded.marks[0]) for graded in rows])
    assert [len(mistake.students) for mistake in found] == [2, 1]


def test_the_report_leads_with_what_needs_the_instructor(tmp_path):
    waiting = row("Bo", status="needs-review", score=None, reason="two versions")
    rows = [row("Ida", OUT_OF_BOUNDS), row("An", flags=("matches Cy",)), row("Cy"), waiting]
    pages.write_report(tmp_path, "T", rows)
    text = words(tmp_path / "report.html")
    parts = ["two versions", "3 of 4 attempts passed (75%)", "out[i] = 0", "lesson 7", "matches Cy"]
    assert sorted(parts, key=text.index) == parts
