"""Builds the lessons' notebooks and the website. `hooks.py` is what MkDocs calls."""
