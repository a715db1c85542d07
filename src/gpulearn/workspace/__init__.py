"""Manages a learner's workspace: its files, answers and progress.

Start with `check.check_answer`, which both `gpulearn check` and a notebook's `check` call.
"""
