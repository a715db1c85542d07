"""Exercise specs, cases, tolerances, budgets and verdicts. One grader serves every exercise."""
