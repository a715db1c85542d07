"""Builds and runs the autograders for Gradescope and PrairieLearn."""
