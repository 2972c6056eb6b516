"""Looks up what installed packages provide through UniLab's hooks."""

from unilab_core.plugins.discovery import find, names, registered, resolve

__all__ = ["find", "names", "registered", "resolve"]
