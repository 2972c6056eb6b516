"""Whole-body motion tracking: a humanoid learns to imitate a recorded motion."""
