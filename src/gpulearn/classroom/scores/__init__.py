"""Turns verdicts, lateness and the instructor's edits into the rows of grades.csv."""
