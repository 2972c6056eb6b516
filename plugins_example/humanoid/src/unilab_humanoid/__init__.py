"""A humanoid repeats a recorded motion."""
