"""Presents verdicts, findings, profiles and timings: in the terminal, as HTML and as figures.

The module of each name formats it as text. `page` renders the HTML report, and `figures/` draws.
"""
