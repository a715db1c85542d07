"""Tables as spreadsheets save them, and tables that are safe to open in one."""

import csv
import io

import pytest

from gpulearn.classroom.sheets import as_typed, parse_number, read_sheet, table_text
from gpulearn.findings import UsageError


def read_table(path):
    sheet = read_sheet(path, lambda headers: "student" in headers, "`student`")
    named = [(column, header) for column, header in enumerate(sheet.headers) if header]
    return [{header: as_typed(row[column]) for column, header in named} for row in sheet.rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("gap", ",;\t")
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_every_dialect_gives_the_same_rows(encoding, gap, end, tmp_path):
    lines = ["Marks, week 3; draft", "", " Student |SCORE|", '"Müller, Zoë"|"7,5"|', "||", "Vo"]
    (path := tmp_path / "a.csv").write_bytes(end.join(lines).replace("|", gap).encode(encoding))
    assert read_table(path) == [
        {"student": "Müller, Zoë", "score": "7,5"},
        {"student": "Vo", "score": ""},
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"PK\x03\x04", "Save the table as CSV"),
        (b"a,b\n1,2", "no header row with `student`"),
        (b"student,score\nVo,7,5\n", "line 2: there are more cells"),
        (b'student,score\n"Vo,7\nQuill,8\n', "line 2: a quote is never closed"),
        (b"\0\1", "not text"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(content, said, tmp_path):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UsageError, match=said):
        read_table(path)


def test_text_never_becomes_a_formula_and_comes_back_as_it_was(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", "'=x", "'t Hart", 'a;=1,"b"\nc', "a\t=1"]
    text = table_text([["student", "score"], *([text, -1.5] for text in texts)])
    assert list(csv.reader(io.StringIO(text)))[1:3] == [
        ["'=1+1", "-1.5"],
        ["'+x", "-1.5"],
    ]
    assert '"a\t=1"' in text
    (path := tmp_path / "a.csv").write_text(text)
    assert [row["student"] for row in read_table(path)] == texts


def test_numbers_have_either_decimal_mark():
    texts = ["7,5", " 7.5 ", "1.000,5", "1,000.5", "-,5", "", "nan", "inf", "1_0", "7,5,1", "1e999"]
    assert list(map(parse_number, texts)) == [7.5, 7.5, 1000.5, 1000.5, -0.5, *[None] * 6]


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [
        *(("1,000", mark, None) for mark in ("", ".", ",")),
        ("7.125", "", None),
        ("7.125", ".", 7.125),
        ("7.125", ",", None),
        ("7,125", ",", 7.125),
        ("0,125", "", 0.125),
        ("1\u202f000,50", "", 1000.5),
        ("1’000.5", "", 1000.5),
        ("1,000,000", "", 1e6),
    ],
)
def test_a_number_that_could_be_read_in_two_ways_is_not_read(text, mark, value):
    assert parse_number(text, mark) == value
