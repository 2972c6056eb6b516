"""Reads and checks what users have: a recorded motion, its objects and what they stand on."""
