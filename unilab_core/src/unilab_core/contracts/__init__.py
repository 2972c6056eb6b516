"""Interfaces between packages that do not import each other."""
