"""Turns a recorded motion into one that the hand could perform."""
