"""Grades a class, from a platform's zip of submissions to the files that go back to it.

Start with `run.py`. It reads the assignment (`assignments/`) and the submissions (`intake/`),
grades each answer as a job (`jobs`, `pool`, `cluster`, `store`), computes the scores (`scores/`),
and writes the pages (`pages`) and the uploads (`lms/`).
"""
