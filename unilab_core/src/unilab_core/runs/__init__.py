"""A run's folder, and the careful reading and writing that it needs."""

from unilab_core.runs.folders import Folder
from unilab_core.runs.run import Run

__all__ = ["Folder", "Run"]
