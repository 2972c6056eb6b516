"""Policies for programs without UniLab."""
