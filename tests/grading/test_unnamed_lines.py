"""A budget can keep the costly line to itself, where finding it is the exercise."""

import pytest

from gpulearn.findings import Location
from gpulearn.grading.budgets import budget_usage, over_budget
from gpulearn.grading.spec import at_most


@pytest.mark.parametrize(("names_line", "lines"), [(True, [7]), (False, [])])
def test_the_costly_line_is_named_unless_the_budget_says_otherwise(names_line, lines):
    budget, used = at_most(1, "syncs", "Wait less.", names_line=names_line), {"syncs": 9}
    finding = over_budget(budget, budget_usage(budget, used, {}), {Location("answer.py", 7): used})
    assert [place.line for place in finding.locations] == lines
