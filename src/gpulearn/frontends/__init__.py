"""Connects each library's arrays and launches to the emulator.

This is the only package that touches another library's internals. Start with `import_hooks`,
which installs `numba/`, `triton/`, `cupy/` or `torch/` as each library is imported.
"""
