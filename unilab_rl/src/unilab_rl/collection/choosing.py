"""Opens the collector that a config asks for."""

from typing import Any

from unilab_core.errors import notify
from unilab_rl.collection.collector import Collector
from unilab_rl.collection.environments import gpu_for_worlds
from unilab_rl.collection.remote import RemoteCollector
from unilab_rl.collection.room import require_room_to_collect
from unilab_rl.config import TrainSetup, algorithm_named
from unilab_rl.contracts import Algorithm, Ranks
from unilab_rl.machine.hardware import names_the_cpu

_SEEDS_APART = 1_000_003


def open_collector(setup: TrainSetup[Any], ranks: Ranks) -> Collector | RemoteCollector:
    """Each rank's worlds have a seed of their own."""
    require_room_to_collect(setup, ranks)
    own = setup.model_copy(update={"seed": (setup.seed + _SEEDS_APART * ranks.index) % 2**32})
    if setup.train.collector == "inline":
        return Collector(own)
    if not _has_explorer(algorithm_named(setup.algo.name)):
        reason = f"The algorithm {setup.algo.name!r} acts only inline"
    elif not names_the_cpu(setup.train.device) or gpu_for_worlds(setup):
        # A second process would take the weights and the experience through the host each step.
        reason = "A run that uses a GPU acts only inline"
    else:
        return RemoteCollector(own, ranks.count)
    if ranks.index == 0:
        notify(f"{reason}, whatever train.collector says.")
    return Collector(own)


def _has_explorer(algorithm: type[Algorithm]) -> bool:
    return any("new_explorer" in vars(base) for base in algorithm.__mro__ if base is not Algorithm)
