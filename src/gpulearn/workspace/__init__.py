"""A learner's workspace: its files, answers and progress, and the commands that check them."""
