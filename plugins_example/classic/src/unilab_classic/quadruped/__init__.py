"""Velocity tracking for the built-in quadruped, written with stock terms alone."""
