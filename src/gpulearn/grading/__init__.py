"""Grades an answer to an exercise.

`grader.grade` is the entry point, and `grader.decide_verdict` is where a verdict is decided. The
evidence comes from `trial.run_trial`, which takes the answer through the cases with an executor:
`executor` for one process, or `rank_executor` for several. `comparison`, `rules`, `dependence`,
`budgets` and `sampled` each check one thing. `tasks`, `rank_tasks` and `harness` run in the child.
"""
