"""Each library's arrays and launches, reaching the emulator.

This is the only package that touches another library's internals.
"""
