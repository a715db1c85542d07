"""Grades an answer to an exercise.

`grader.grade` is the entry point, and `grader.decide_verdict` is where a verdict is decided. The
evidence comes from `trial.run_trial`, which takes the answer through the cases with an executor:
`executor` for one process, or `rank_executor` for several. `tasks`, `rank_tasks` and `harness`
run in the child. The checks are:

    comparison   the results against the expected values
    rules        that the answer's own kernels wrote the results
    dependence   that the results follow the inputs, and the host did not compute them
    budgets      the counts against the reference solution's
    sampled      cases too large to emulate, on a sample of their blocks
"""
