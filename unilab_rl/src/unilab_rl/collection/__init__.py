"""Stepping worlds, in this process or another."""
