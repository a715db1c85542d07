"""Provides the course's content: its lessons, exercises and guides, the demo, and GPT-2."""
