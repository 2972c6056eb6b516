"""Turns a recorded motion into one that the robot could perform, in a scene that suits it."""
