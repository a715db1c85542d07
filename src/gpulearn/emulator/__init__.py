"""Runs a PTX program over a grid of threads, and tells observers what each thread does."""
