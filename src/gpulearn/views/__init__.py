"""Verdicts, findings, timings and traces, as text and as pictures."""
