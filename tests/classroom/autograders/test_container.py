import pytest
from support.assignments import SMALLEST, read

from gpulearn.classroom.lms.autograders import container
from gpulearn.classroom.lms.autograders.package import Options
from gpulearn.classroom.records import Student, Work
from gpulearn.findings import UsageError


def test_where_no_sandbox_can_start_only_the_instructor_can_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(container.sandbox, "obstacle", lambda: "There are no namespaces.")
    with pytest.raises(UsageError, match=r"no namespaces.*--no-sandbox"):
        container.grade_work(read(tmp_path, SMALLEST), Work(Student("", "")), Options())
