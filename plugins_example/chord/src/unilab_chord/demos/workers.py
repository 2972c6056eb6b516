"""Runs attempts in worker processes.

This module imports little, so that a worker can answer Ctrl-C before it has loaded torch.
"""

import io
import multiprocessing
import os
import pickle
import signal
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr
from threading import Thread
from typing import TYPE_CHECKING

from unilab_core import UserError

if TYPE_CHECKING:
    from unilab_chord.demos.episodes import Demonstrator
    from unilab_rl import Episode

_demonstrator: "Demonstrator"
"""In a worker process, what makes its episodes."""


def attempts_in_order(
    build: Callable[[], "Demonstrator"], first: int, wanted: int, max_failures: int, workers: int
) -> Generator["Episode | None", None, None]:
    """Yield the attempts from number `first` on, until `wanted` have succeeded.

    It also ends after `max_failures` in a row. Each worker calls `build` once.
    """
    spawning = multiprocessing.get_context("spawn")  # OpenGL and torch do not survive a fork.
    pool = ProcessPoolExecutor(workers, spawning, _start_worker, (pickle.dumps(build),))
    pending: deque[Future[Episode | None]] = deque()
    following, failures = first, 0
    try:
        while wanted > 0 and failures < max_failures:
            # A long repair must not leave the other workers idle, nor any work be thrown away.
            while len(pending) < min(8 * workers, wanted):
                pending.append(pool.submit(_attempt, following))
                following += 1
            episode = pending.popleft().result()
            wanted, failures = (wanted - 1, 0) if episode else (wanted, failures + 1)
            yield episode
    except BrokenProcessPool as error:
        raise UserError(
            "A worker was killed, perhaps for want of memory. Run the command again to go on, "
            "with a lower env.threads."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(pickled_build: bytes) -> None:
    global _demonstrator
    signal.signal(signal.SIGINT, lambda *_: os._exit(1))  # The parent reports Ctrl-C.
    Thread(target=_exit_with_parent, daemon=True).start()
    # OSMesa would take every core, in each worker.
    os.environ["LP_NUM_THREADS"] = "1"
    import torch

    torch.set_num_threads(1)
    with redirect_stderr(io.StringIO()):  # The parent has shown the same notices.
        _demonstrator = pickle.loads(pickled_build)()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _attempt(number: int) -> "Episode | None":
    return _demonstrator.attempt(number)
