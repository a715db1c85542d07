"""Observers that keep what the pictures need. What each keeps is bounded, whatever the launch."""
