"""Reads an assignment, and writes its handouts. Start with `assignment.py`."""
