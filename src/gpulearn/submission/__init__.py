"""The one way to read a notebook or script, extract an exercise's answer, and normalize it."""
