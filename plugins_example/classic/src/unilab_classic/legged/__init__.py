"""Velocity tracking for any legged robot, on flat or rough terrain."""
