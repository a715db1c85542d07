"""Parses and links PTX, and asks ptxas what it makes of a kernel."""
