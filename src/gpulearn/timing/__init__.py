"""Measures on real GPUs, and keeps the record of measured times. No time here is an estimate."""
