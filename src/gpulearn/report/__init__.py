"""Presents verdicts, findings, profiles and timings: in the terminal, as HTML and as figures."""
