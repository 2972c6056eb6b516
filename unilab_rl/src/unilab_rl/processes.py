"""How a run behaves as a process: stop signals, closed output and spawning a child.

This module does not load torch, so that a child sets up its signals before that slow import.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, Self, TextIO

SPAWN = multiprocessing.get_context("spawn")  # CUDA and torch's threads do not survive a fork
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class StopRequest:
    """A context in which SIGINT, SIGTERM and SIGHUP set a flag. A second SIGINT interrupts."""

    def __init__(self) -> None:
        self.signal_name: str | None = None
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def is_set(self) -> bool:
        return self.signal_name is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_name = signal.Signals(number).name


@contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """Discard what is printed after a pipe or a terminal has closed, so that the work goes on."""
    with ExitStack() as streams:
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            if stream is not None:
                streams.enter_context(redirect(wrapper := _PipeSafeStream(stream)))
                streams.callback(wrapper.flush)
        yield


class _PipeSafeStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError:
            self._redirect_to_null()
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._redirect_to_null()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _redirect_to_null(self) -> None:
        # The descriptor itself is replaced, since Python flushes the stream again as it exits.
        with open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), self._stream.fileno())


def spawn_server(serve: Callable[[Connection], None], name: str) -> tuple[BaseProcess, Connection]:
    """Run `serve` in a child that ignores stop signals, and return it with a connection to it."""
    ours, theirs = SPAWN.Pipe()
    # As bytes, `serve` imports its module only when the child chooses to unpickle it.
    arguments = pickle.dumps(serve), theirs
    process = SPAWN.Process(target=_run_server, args=arguments, name=name, daemon=False)
    with _isolated_from_user_script():
        process.start()
    theirs.close()
    return process, ours


def _run_server(pickled_serve: bytes, connection: Connection) -> None:
    # A scheduler signals every process of a job, and the trainer still needs this one to save.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    pickle.loads(pickled_serve)(connection)


@contextmanager
def _isolated_from_user_script() -> Iterator[None]:
    """Spawn so that the user's script needs no `__main__` guard, and may use pools of its own."""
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
        multiprocessing.set_start_method(method, force=True)  # starting a process fixes it
