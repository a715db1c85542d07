"""Reads rosters and submissions, and finds each student's answers. Start with `submissions.py`."""
