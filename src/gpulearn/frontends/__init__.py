"""Connects each library's arrays and launches to the emulator.

This is the only package that touches another library's internals.
"""
