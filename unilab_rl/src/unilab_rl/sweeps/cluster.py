"""Runs a sweep's jobs on a Ray cluster that is already up.

It never starts Ray, which on starting queries cloud metadata addresses whatever its settings.
"""

import os
from collections.abc import Generator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.errors import notify
from unilab_rl.sweeps.job import RETRIES_AFTER_A_DEATH, Job, run_job


def names_a_cluster(address: str) -> bool:
    """Ray takes the other addresses as an order to start itself on this machine."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    return address not in ("", "local")


def run_on_cluster(
    jobs: Sequence[Job], address: str, cpus: int, gpus: float
) -> Generator[tuple[Job, str]]:
    """Each job as it ends, with its error if it failed."""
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
        tell_if_none_fits(ray.nodes(), cpus, gpus)
        options = {"num_cpus": cpus, "num_gpus": gpus, "max_retries": RETRIES_AFTER_A_DEATH}
        remote = ray.remote(max_calls=1, **options)(run_job if gpus else _run_without_gpus)
        running = {remote.remote(job, Path.cwd()): job for job in jobs}
        while running:
            (ended,), _ = ray.wait(list(running))
            try:
                problem = ray.get(ended)
            except ray.exceptions.RayError as error:
                problem = str(error)
            yield running.pop(ended), problem
    finally:
        ray.shutdown()


def tell_if_none_fits(nodes: Sequence[Mapping[str, Any]], cpus: int, gpus: float) -> None:
    """Ray waits silently for a node that fits. A cluster that scales itself may yet add one."""
    offers = [node["Resources"] for node in nodes if node["Alive"]]
    if not any(offer.get("CPU", 0) >= cpus and offer.get("GPU", 0) >= gpus for offer in offers):
        notify(
            f"No node of the cluster has the {cpus} CPUs and {gpus:g} GPUs of one run, so the "
            "sweep waits for one to join. Otherwise stop it, and lower --cpus or --gpus."
        )


def _run_without_gpus(job: Job, working_folder: Path) -> str:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray shows all of them to a task that asks for none
    return run_job(job, working_folder)
