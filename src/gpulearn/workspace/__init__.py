"""Manages a learner's workspace: its files, answers and progress."""
