"""Searches the simulator for hand motions that carry the objects along their recording."""
