"""Recorded motions: reading them, and checking them against a robot."""
