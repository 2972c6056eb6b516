"""`unilab-chord`."""

from unilab_chord.cli.commands import main

__all__ = ["main"]
