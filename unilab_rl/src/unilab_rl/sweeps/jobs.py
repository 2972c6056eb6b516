"""Running a sweep's jobs, in processes of this machine or on a Ray cluster that is already up.

This module never starts Ray, which queries cloud metadata addresses as it starts. It imports torch
late, since a worker must be given its threads and GPUs first.
"""

import io
import json
import os
import signal
import threading
import traceback
from collections import Counter, deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.errors import notify
from unilab_core.runs import Folder
from unilab_core.sim import usable_cores
from unilab_rl.processes import SPAWN

MAX_RETRIES = 3
_FINISHED = ("train.total_steps", "train.max_minutes", "train.early_stop")

_sweep_ended = threading.Event()


@dataclass(frozen=True)
class Job:
    """One run of a sweep."""

    choice: dict[str, str]
    """The value of each `--over` key in this run."""
    setup: dict[str, Any]
    folder: Path
    inputs: str = ""
    """The digest of the files that the run reads, which is kept beside it as `NAME.inputs`."""

    def result(self) -> dict[str, Any] | None:
        """Return the trained policy's scores, or None until the run has finished."""
        try:
            summary = json.loads(Folder(self.folder).path("summary.json").read_bytes())
            return dict(summary["trained"]) if summary["stopped_by"] in _FINISHED else None
        except (OSError, ValueError, KeyError, TypeError):  # resuming replaces a damaged one
            return None


def run_job(job: Job, working_folder: Path) -> str:
    """Train or resume in this process, and return the error, which is empty on success."""
    from unilab_rl.training.launch import resume, train

    sweep = Folder(job.folder.parent)
    log = io.TextIOWrapper(sweep.append(f"{job.folder.name}.log"), encoding="utf-8")
    with log, redirect_stdout(log), redirect_stderr(log):
        try:
            os.chdir(working_folder)
            if (sweep.path(job.folder.name) / "config.yaml").exists():
                resume(job.folder)
            else:
                with sweep.write(f"{job.folder.name}.inputs") as stream:
                    stream.write(job.inputs.encode())
                train(job.setup["task"]["name"], job.setup, run_dir=job.folder)
        except Exception as error:
            traceback.print_exc()
            return str(error) or repr(error)
    return "" if job.result() else "It was stopped early."


@dataclass(frozen=True)
class Allocation:
    """The CPUs and GPUs of one run."""

    cpus: int
    gpus: tuple[str, ...]
    """The GPUs, as `CUDA_VISIBLE_DEVICES` names them."""


def allocate_machine(cpus: int, gpus: float) -> list[Allocation]:
    """Return as many allocations as fit. Those with a fraction of a GPU take the GPUs in turn."""
    by_cpus, devices = usable_cores() // cpus, _visible_gpus() if gpus else []
    if not by_cpus or gpus > len(devices):
        raise UserError(f"This machine lacks the {cpus} CPUs and {gpus:g} GPUs of one run.")
    if not gpus:
        return [Allocation(cpus, ())] * by_cpus
    if gpus < 1:
        count = min(by_cpus, len(devices) * int(1 / gpus))
        return [Allocation(cpus, (devices[index % len(devices)],)) for index in range(count)]
    each = int(gpus)
    count = min(by_cpus, len(devices) // each)
    return [Allocation(cpus, tuple(devices[index * each :][:each])) for index in range(count)]


def _visible_gpus() -> list[str]:
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def run_locally(jobs: Sequence[Job], cpus: int, gpus: float) -> Generator[tuple[Job, str]]:
    """Yield each job as it ends, with its error, which is empty on success."""
    if not jobs:
        return
    waiting, free = deque(jobs), deque(allocate_machine(cpus, gpus))
    running: dict[Future[str], tuple[Job, Allocation, ProcessPoolExecutor]] = {}
    crashes: Counter[Path] = Counter()
    # Workers stop when this pipe closes, which it does even if this process is killed.
    lifeline, writer = SPAWN.Pipe(duplex=False)
    try:
        while waiting or running:
            while waiting and free:
                job, allocation = waiting.popleft(), free.popleft()
                # A pool for each run, since the death of one worker breaks its whole pool.
                pool = ProcessPoolExecutor(1, SPAWN, _initialize_worker, (allocation, lifeline))
                running[pool.submit(_work, job)] = job, allocation, pool
            ended = wait(running, return_when=FIRST_COMPLETED).done.pop()
            job, allocation, pool = running.pop(ended)
            pool.shutdown()
            free.append(allocation)
            error = ended.exception()
            if not isinstance(error, BrokenProcessPool):
                yield job, repr(error) if error else ended.result()
                continue
            crashes[job.folder] += 1
            if crashes[job.folder] <= MAX_RETRIES:
                waiting.appendleft(job)
            else:
                yield job, f"Its process died {crashes[job.folder]} times."
    finally:
        writer.close()
        for _, _, pool in running.values():
            pool.shutdown()
        lifeline.close()


def _initialize_worker(allocation: Allocation, lifeline: Connection) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(allocation.gpus)
    os.environ.setdefault("OMP_NUM_THREADS", str(allocation.cpus))
    # Until training handles Ctrl-C there is nothing to save, so no traceback is wanted.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_stop_with_the_sweep, args=(lifeline,), daemon=True).start()


def _stop_with_the_sweep(lifeline: Connection) -> None:
    lifeline.poll(None)
    _sweep_ended.set()
    signal.raise_signal(signal.SIGTERM)  # a run that is training saves before it stops


def _work(job: Job) -> str:
    try:
        return run_job(job, Path.cwd())
    finally:
        if _sweep_ended.is_set():
            os._exit(1)  # a pool's worker would wait for ever on a parent that was killed


def is_cluster_address(address: str) -> bool:
    """Return whether `address` names a running cluster. On any other, Ray would start itself."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    return address not in ("", "local")


def run_on_cluster(
    jobs: Sequence[Job], address: str, cpus: int, gpus: float
) -> Generator[tuple[Job, str]]:
    """Yield each job as it ends, with its error, which is empty on success."""
    if not jobs:
        return
    if find_spec("ray") is None:
        raise UserError("--address needs Ray: `pip install 'unilab-rl[sweep]'`.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot reach Ray at {address}: {error}") from error
    try:
        notify_if_no_node_fits(ray.nodes(), cpus, gpus)
        options = {"num_cpus": cpus, "num_gpus": gpus, "max_retries": MAX_RETRIES}
        remote = ray.remote(max_calls=1, **options)(run_job if gpus else _run_without_gpus)
        running = {remote.remote(job, Path.cwd()): job for job in jobs}
        while running:
            (ended,), _ = ray.wait(list(running))
            try:
                failure = ray.get(ended)
            except ray.exceptions.RayError as error:
                failure = str(error)
            yield running.pop(ended), failure
    finally:
        ray.shutdown()


def notify_if_no_node_fits(nodes: Sequence[Mapping[str, Any]], cpus: int, gpus: float) -> None:
    """Warn of a run that fits no node. Ray waits silently, since a cluster may yet add one."""
    resources = [node["Resources"] for node in nodes if node["Alive"]]
    if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in resources):
        notify(
            f"No node of the cluster has the {cpus} CPUs and {gpus:g} GPUs of one run, so the "
            "sweep waits for one to join. Otherwise stop it, and lower --cpus or --gpus."
        )


def _run_without_gpus(job: Job, working_folder: Path) -> str:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray shows every GPU to a task that asks for none
    return run_job(job, working_folder)
