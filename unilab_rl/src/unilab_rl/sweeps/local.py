"""Runs a sweep's jobs in processes of this machine."""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from pathlib import Path

from unilab_rl.sweeps.job import RETRIES_AFTER_A_DEATH, Job, run_job
from unilab_rl.sweeps.shares import Share, shares

_SPAWN = multiprocessing.get_context("spawn")  # CUDA and torch's threads do not survive a fork
_sweep_ended = threading.Event()


def run_locally(jobs: Sequence[Job], cpus: int, gpus: float) -> Generator[tuple[Job, str]]:
    """Each job as it ends, with its error if it failed."""
    if not jobs:
        return
    waiting, free = deque(jobs), deque(shares(cpus, gpus))
    running: dict[Future[str], tuple[Job, Share, ProcessPoolExecutor]] = {}
    deaths: Counter[Path] = Counter()
    # Workers stop when this pipe closes, which it does even if this process is killed.
    lifeline, held_end = _SPAWN.Pipe(duplex=False)
    try:
        while waiting or running:
            while waiting and free:
                job, share = waiting.popleft(), free.popleft()
                # A pool for each run, since the death of one worker breaks its whole pool.
                pool = ProcessPoolExecutor(1, _SPAWN, _become_worker, (share, lifeline))
                running[pool.submit(_work, job)] = job, share, pool
            ended = wait(running, return_when=FIRST_COMPLETED).done.pop()
            job, share, pool = running.pop(ended)
            pool.shutdown()
            free.append(share)
            error = ended.exception()
            if not isinstance(error, BrokenProcessPool):
                yield job, repr(error) if error else ended.result()
                continue
            deaths[job.folder] += 1
            if deaths[job.folder] <= RETRIES_AFTER_A_DEATH:
                waiting.appendleft(job)
            else:
                yield job, f"Its process died {deaths[job.folder]} times."
    finally:
        held_end.close()
        for _, _, pool in running.values():
            pool.shutdown()
        lifeline.close()


def _become_worker(share: Share, lifeline: Connection) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
    os.environ.setdefault("OMP_NUM_THREADS", str(share.cpus))
    # Until training handles Ctrl-C there is nothing to save, and no call for a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_stop_with_the_sweep, args=(lifeline,), daemon=True).start()


def _stop_with_the_sweep(lifeline: Connection) -> None:
    lifeline.poll(None)
    _sweep_ended.set()
    signal.raise_signal(signal.SIGTERM)  # on which a run that is training saves first


def _work(job: Job) -> str:
    try:
        return run_job(job, Path.cwd())
    finally:
        if _sweep_ended.is_set():
            os._exit(1)  # a pool's worker would wait for ever on a parent that was killed
