"""Reads and checks what users have: recorded motions, their objects and their supports."""
