"""The collector process. It answers requests until the trainer's end of the pipe closes."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from torch import Tensor

from unilab_core import UserError
from unilab_core.tasks import validate
from unilab_rl.collection.channel import send
from unilab_rl.collection.collector import Collector
from unilab_rl.config import TrainSetup, algorithm_named
from unilab_rl.contracts import Experience
from unilab_rl.machine.hardware import use_threads
from unilab_rl.machine.output import outliving_the_reader


class Worker(Collector):
    """A collector with its own copy of the explorer. A request is one of its methods."""

    def __init__(self, setup: TrainSetup[Any]) -> None:
        super().__init__(setup)
        self._explorer = algorithm_named(setup.algo.name).new_explorer(setup, self.shape)
        self._weights = list(self._explorer.network.state_dict().values())

    def collect_with(self, weights: Sequence[Tensor], environment_steps: int) -> Experience:
        """`obs` is left out, since the trainer has it from the step before."""
        for mine, latest in zip(self._weights, weights, strict=True):
            mine.copy_(latest)
        return replace(self.collect(environment_steps, self._explorer), obs={})


def _answer_requests(connection: Connection) -> None:
    config: Mapping[str, Any] = connection.recv()
    setup = validate(TrainSetup, config["task"]["name"], config)
    use_threads(1)
    with closing(Worker(setup)) as worker:
        send(connection, worker.shape)
        while True:
            method, arguments = connection.recv()
            send(connection, method(worker, *arguments))


def serve(connection: Connection) -> None:
    try:
        with outliving_the_reader():
            _answer_requests(connection)
    except Exception as error:
        crash = UserError(f"The collector process failed.\n{traceback.format_exc().rstrip()}")
        with suppress(OSError):  # the trainer has gone, which is how this process is told to end
            send(connection, error if type(error) is UserError else crash)
