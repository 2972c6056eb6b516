"""What UniLab's commands share, and `unilab-tasks`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from unilab_core.errors import UserError
from unilab_core.registry import installed_tasks, package_of

__all__ = ["reporting_errors"]


@contextmanager
def reporting_errors() -> Iterator[None]:
    """End the process with a short message, not a traceback, on what a user can fix."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from error
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def list_tasks() -> None:
    description = "List the installed tasks and the packages that provide them."
    argparse.ArgumentParser(prog="unilab-tasks", description=description).parse_args()
    entries = installed_tasks()
    if not entries:
        print("No tasks are installed. Add a task's package with `pip install PATH_TO_PACKAGE`.")
    for entry in entries:
        print(f"{entry.name:<{max(len(other.name) for other in entries)}}  {package_of(entry)}")
