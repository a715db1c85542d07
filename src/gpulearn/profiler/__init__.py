"""Counters, occupancy, the roofline, advice on speed, and traces for the figures."""
