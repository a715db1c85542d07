"""Draws figures of a run from its traces, and charts of a lesson's numbers."""
