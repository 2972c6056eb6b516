"""Starts the collector process. It loads no torch, so that the child is soon deaf to Ctrl-C."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType

from unilab_rl.machine.stopping import STOP_SIGNALS

_SPAWN = multiprocessing.get_context("spawn")


def spawn_collector() -> tuple[BaseProcess, Connection]:
    """The process ends when the connection is closed."""
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_collect, args=(theirs,), name="collector", daemon=False)
    with _apart_from_the_users_program():
        process.start()
    theirs.close()
    return process, ours


@contextmanager
def _apart_from_the_users_program() -> Iterator[None]:
    """A script that calls `train` needs no `__main__` guard, and may use pools of its own."""
    caller, main = multiprocessing.current_process(), sys.modules["__main__"]
    was_daemon, method = caller.daemon, multiprocessing.get_start_method(allow_none=True)
    safe_path = os.environ.get("PYTHONSAFEPATH", "")
    sys.modules["__main__"] = ModuleType("__main__")  # or the child would run the script again
    caller.daemon = False  # or a pool's worker could start no child
    os.environ["PYTHONSAFEPATH"] = "1"  # or the child would import from the working folder
    try:
        yield
    finally:
        sys.modules["__main__"], caller.daemon = main, was_daemon
        os.environ["PYTHONSAFEPATH"] = safe_path
        multiprocessing.set_start_method(method, force=True)  # which starting a process settles


def _collect(connection: Connection) -> None:
    # A scheduler signals every process of a job; the trainer still needs this one for its save.
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    from unilab_rl.collection.worker import serve

    serve(connection)
