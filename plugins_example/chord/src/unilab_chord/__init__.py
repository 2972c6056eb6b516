"""CHORD for UniLab: two dexterous hands learn to repeat a recorded manipulation."""
