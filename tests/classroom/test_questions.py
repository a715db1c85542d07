"""Written answers are found however the student's editor saved them."""

import json

import pytest

from gpulearn.classroom.assignments import questions
from gpulearn.classroom.assignments.settings import Table
from gpulearn.classroom.records import Document, Question
from gpulearn.findings import UsageError

QUESTIONS = (Question("why", "Why tiles?\n\n- Be brief.", 5), Question("why-not", "Why not?", 1))
WHY, WHY_ANSWER, WHY_NOT, WHY_NOT_ANSWER = questions.notebook_cells(QUESTIONS)
TEXT = "They are reused.\n\n    tile[i] = x"


def notebook(*cells, kind="markdown"):
    return json.dumps({"cells": [{"cell_type": kind, "source": cell} for cell in cells]})


def answered(text):
    return text.replace(questions.PLACEHOLDER, TEXT, 1)


def found(*files):
    answers = questions.find_answers(QUESTIONS, [Document(*file) for file in files])
    return {name: [answer.text for answer in versions] for name, versions in answers.items()}


@pytest.mark.parametrize(
    "file",
    [
        ("a.ipynb", notebook(WHY, answered(WHY_ANSWER), WHY_NOT, WHY_NOT_ANSWER)),
        ("a.ipynb", notebook(WHY, WHY_ANSWER, TEXT.splitlines(True), WHY_NOT, WHY_NOT_ANSWER)),
        ("a.ipynb", notebook(WHY, TEXT, WHY_NOT, WHY_NOT_ANSWER)),
        ("a.ipynb", notebook(f"{WHY}\n{TEXT}", WHY_ANSWER, WHY_NOT)),
        ("a.ipynb", notebook(WHY_NOT_ANSWER, answered(WHY_ANSWER), kind="code")),
        ("a.ipynb", notebook(f"**Your answer to why:** {TEXT}")),
        ("answers.md", answered(questions.answers_file(QUESTIONS)).replace("\n", "\r\n")),
        ("a.py", f'x = 1\n\n"""{answered(questions.answers_file(QUESTIONS))}"""\n'),
    ],
    ids=[
        *("in place", "new cell", "label deleted", "in the question's cell"),
        *("questions deleted", "on the label's line", "folder handout", "Colab's script"),
    ],
)
def test_an_answer_is_found_without_cell_metadata(file):
    assert found(file) == {"why": [TEXT], "why-not": []}


def test_copies_count_once_and_different_versions_are_all_kept():
    untouched = questions.answers_file(QUESTIONS)
    texts = [untouched, answered(untouched), answered(untouched), f"{WHY}\nOther", '{"cells": 1}']
    assert found(*(("a.md", text) for text in texts))["why"] == [TEXT, "Other"]


def test_a_very_long_answer_says_where_the_rest_is():
    (text,) = found(("a.md", f"{WHY}\n{'x' * 10**6}"))["why"]
    assert len(text) < 21_000 and text.endswith("[The rest is in a.md.]")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"id": "a"}, r"each under \[\[questions\]\]"),
        ([{"id": "a b", "prompt": "?"}], "letters, digits and hyphens"),
        ([{"id": "Score", "prompt": "?"}], "has a column Score"),
        ([{"id": "a", "prompt": "?"}, {"id": "A", "prompt": "?"}], "question 2 needs another id"),
        ([{"id": "a"}], "`prompt` in question 1"),
    ],
)
def test_a_bad_question_is_refused(entries, message):
    with pytest.raises(UsageError, match=message):
        questions.read_questions(Table({"questions": entries}, ""), 10)
