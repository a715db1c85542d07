"""Who is in the class, and when they submitted."""

from datetime import UTC, datetime

import pytest
from support.submissions import CANVAS, MOODLE, roster_of, zipped

from gpulearn.classroom.intake.dates import read_times
from gpulearn.classroom.intake.roster import read_roster
from gpulearn.findings import UsageError


def moment(text):
    return read_times([text]).get(text)


@pytest.mark.parametrize(
    "content",
    [
        "name,id\nIda Quill,7\n",
        "GPU course;;\nStudent;;\nFirst name;Last name;Student ID\nIda;Quill;7.0\nTotal;;\n",
        "E-mail\tStudent\n7\tIda  Quill\n7\tIda Quill\n",
        "Name,Surname,username\nIda,Quill,7\n",
    ],
)
def test_a_plain_list_gives_names_and_ids(content, tmp_path):
    (student,) = roster_of(tmp_path, content).students
    assert (student.key, student.aliases) == ("Ida Quill", ("7",))


def test_one_column_of_names_may_hold_commas(tmp_path):
    assert roster_of(tmp_path, "name\nQuill, Ida\n").students[0].name == "Quill, Ida"


def test_canvas_rows_that_are_not_students_are_left_out_and_namesakes_differ(tmp_path):
    keys = [student.key for student in roster_of(tmp_path, CANVAS).students]
    assert keys == ["Quill, Ida", "Müller, Zoë", "Vo, An (103)", "Vo, An (104)"]


def test_a_moodle_worksheet_is_read_in_any_language(tmp_path):
    first, second = roster_of(tmp_path, MOODLE).enrollments
    assert (first.platform_id, first.submitted) == ("11", datetime(2026, 10, 5, 14, 3))
    assert "iq@example.org" in first.student.aliases
    assert (second.student.name, second.submitted, second.time_problem) == ("Zoë Müller", None, "")


@pytest.mark.parametrize(
    "content", [MOODLE.replace("Oktober", "Brumaire"), "name,submitted\nA,05/10/2026 14:03\n"]
)
def test_an_uncertain_time_needs_review_and_is_not_used(content, tmp_path):
    first = roster_of(tmp_path, content).enrollments[0]
    assert first.submitted is None
    assert "14:03', is not certain" in first.time_problem


@pytest.mark.parametrize(
    "text",
    [
        "2026-10-05T14:03:00",
        "2026/10/5 2:03 PM",
        "05.10.26 14:03",
        "Monday, 5 October 2026, 2:03\u202fPM",
        "Monday, October 5, 2026, 2:03 p.m.",
        "Oct 5th, 2026 at 2:03pm",
        "lundi 5 octobre 2026, 14:03",
        "lunes, 5 de octubre de 2026, 14:03",
        "segunda-feira, 5 out. 2026, 14:03",
        "poniedziałek, 5 października 2026, 14:03",
    ],
)
def test_a_time_may_be_spelled_in_many_ways(text):
    assert moment(text) == datetime(2026, 10, 5, 14, 3)


def test_a_zone_is_kept_and_what_is_uncertain_is_not_read():
    for text in ("2026-10-05T14:03Z", "2026-10-05 16:03:00 +0200", "2026-10-05 09:03-05:00"):
        assert moment(text) == datetime(2026, 10, 5, 14, 3, tzinfo=UTC)
    assert moment("2026-10-05 12:10 AM").hour == 0
    for text in ("05/10/2026 14:03", "2026-10-05", "2026-10-05 14:03 CST", "31 June 2026 1:00"):
        assert moment(text) is None


def test_one_date_settles_the_order_of_its_column(tmp_path):
    roster = roster_of(tmp_path, "name,submitted\nA,05/10/2026 14:03\nB,25/10/2026 9:00\nC,\n")
    assert [entry.submitted and entry.submitted.month for entry in roster.enrollments] == [
        10,
        10,
        None,
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("Ida Quill\nAn Vo\n", "no header row"),
        ("name,id\n", "lists no students"),
        ("name,id\nIda,7\nAn,7\n", "lines 2 and 3"),
        ("name,id,group\nA,7,x\nA,7,y\n", "one student in two groups"),
        (CANVAS.replace("101", "1.01E+15"), "may have rounded"),
    ],
    ids=range(5),
)
def test_a_roster_that_could_be_misread_is_refused(content, said, tmp_path):
    with pytest.raises(UsageError, match=said):
        roster_of(tmp_path, content)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *(
            (word, "cp1250")
            for word in ("Łódź", "Přerov", "Poznań", "Győr", "Čakovec", "Timişoara")
        ),
        ("Омск", "cp1251"),
        ("Αθήνα", "cp1253"),
        ("Muğla", "cp1254"),
        ("北京", "gbk"),
    ],
)
def test_a_name_in_another_encoding_is_never_misread(word, encoding, tmp_path):
    content = f"name\nStudent A\nStudent {word}\n".encode(encoding)
    with pytest.raises(UsageError, match="--encoding"):
        roster_of(tmp_path, content)
    roster = read_roster(tmp_path / "roster.csv", encoding=encoding)
    assert roster.students[1].name == f"Student {word}"


def test_western_names_in_windows_1252_need_no_option(tmp_path):
    names = ["Coruña", "Genève", "Tromsø", "Århus", "São Luís", "Conceição", "Gießen", "Besançon"]
    roster = roster_of(tmp_path, "\n".join(["name", *names]).encode("cp1252"))
    assert [student.name for student in roster.students] == names


@pytest.mark.parametrize(
    ("encoding", "said"), [("klingon", "not an encoding"), ("ascii", "not text")]
)
def test_a_wrong_encoding_is_refused(encoding, said, tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"name\nGen\xe8ve")
    with pytest.raises(UsageError, match=said):
        read_roster(path, encoding=encoding)


def test_a_row_may_have_an_id_and_no_name(tmp_path):
    roster = roster_of(tmp_path, "name,id\n,7\nStudent B,8\n,8\n,9\nStudent C,-\nStudent D,-\n")
    assert [(student.key, student.id) for student in roster.students] == [
        ("7", "7"),
        ("Student B", "8"),
        ("9", "9"),
        ("Student C", ""),
        ("Student D", ""),
    ]


def test_a_workbook_is_read_like_its_csv(tmp_path):
    def cell(kind, value):
        if kind == "string":
            text = f"<text:p>{value}</text:p>"
            return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'
        attribute = "date-value" if kind == "date" else "value"
        return f'<table:table-cell office:value-type="{kind}" office:{attribute}="{value}"/>'

    def table(name, *rows):
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{body}</table:table>'

    header = "".join(cell("string", text) for text in ("Name", "ID", "Submitted"))
    row = cell("string", "Student Ł") + cell("float", 20417) + cell("date", "2026-10-05T14:03:00")
    tables = table("Notes", cell("string", "Week 3")) + table("Class", header, row)
    files = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f"<office:spreadsheet>{tables}</office:spreadsheet>",
    }
    (entry,) = roster_of(tmp_path, zipped(files), "roster.ods").enrollments
    assert (entry.student.name, entry.student.id) == ("Student Ł", "20417")
    assert entry.submitted == datetime(2026, 10, 5, 14, 3)
