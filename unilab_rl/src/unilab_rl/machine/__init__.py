"""Devices, memory, signals and the other processes of a run."""
