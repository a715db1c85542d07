"""Turns exceptions and compiler errors from the user's code into findings."""
