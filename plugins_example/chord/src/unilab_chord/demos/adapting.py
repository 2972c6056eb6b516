"""Moves a plan to one episode's objects and start, and repairs it where it then fails."""
