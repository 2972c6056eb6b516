"""A run's folder, and the careful reading and writing that it needs."""

from unilab_core.files.outputs import atomic_write
from unilab_core.runs.folders import Folder
from unilab_core.runs.run import CHECKPOINTS as CHECKPOINTS
from unilab_core.runs.run import Run
from unilab_core.runs.run import in_the_way as in_the_way
from unilab_core.runs.task_files import MANIFEST as MANIFEST
from unilab_core.runs.task_files import TASK_FILES as TASK_FILES

__all__ = ["Folder", "Run", "atomic_write"]
