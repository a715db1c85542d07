"""Detects data races within one launch. Start with `detector.py`."""
