"""A collector in a second process, which takes the next step while this one learns."""

import atexit
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, TypeVarTuple

from torch import Tensor

from unilab_core import UserError
from unilab_rl.collection.channel import send
from unilab_rl.collection.spawning import spawn_collector
from unilab_rl.collection.worker import Worker
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Algorithm, Experience, TaskShape

_SECONDS_TO_EXIT = 2
Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")


class RemoteCollector:
    """Stands in for `Collector`.

    The queue holds one step, and each request carries the explorer's weights. The policy therefore
    lags by exactly one iteration's updates, and a seed gives the same run every time.
    """

    def __init__(self, setup: TrainSetup[Any], ranks: int) -> None:
        self._num_envs = setup.env.num_envs * ranks
        self._process, self._connection = spawn_collector()
        atexit.register(self.close)  # Python waits at exit for the processes that it spawned
        self._in_flight = False
        self._ready: Experience | None = None
        self._shape: TaskShape | None = None
        self._send(setup.model_dump(mode="json"))

    @property
    def shape(self) -> TaskShape:
        """Waits for the process to build its environment."""
        if self._shape is None:
            self._shape = self._receive()
        return self._shape

    def begin(self, environment_steps: int, spread_time_outs: bool = False) -> Mapping[str, Tensor]:
        self._obs = self._call(Worker.begin, environment_steps, spread_time_outs)
        return self._obs

    def collect(self, environment_steps: int, algorithm: Algorithm) -> Experience:
        """Return the step that was asked for last time, and ask for the next."""
        if algorithm.explorer is None:
            raise UserError("An algorithm that defines `new_explorer` must set `explorer`.")
        weights = list(algorithm.explorer.network.state_dict().values())
        self._land()
        step = self._ready or self._call(Worker.collect_with, weights, environment_steps)
        self._ask(Worker.collect_with, weights, environment_steps + self._num_envs)
        self._ready, self._in_flight = None, True
        acted_on, self._obs = self._obs, step.next_obs
        return replace(step, obs=acted_on)

    def state_dict(self) -> dict[str, Any]:
        return self._call(Worker.state_dict)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._call(Worker.load_state_dict, state)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._connection.close()
        self._process.join(_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.join()

    def _land(self) -> None:
        if self._in_flight:
            self._ready, self._in_flight = self._receive(), False

    def _call(
        self, method: Callable[[Worker, *Arguments], Answer], *arguments: *Arguments
    ) -> Answer:
        self._land()
        self._ask(method, *arguments)
        return self._receive()

    def _ask(self, method: Callable[[Worker, *Arguments], object], *arguments: *Arguments) -> None:
        self._send((method, arguments))

    def _send(self, message: object) -> None:
        with suppress(OSError):  # the next receive reports why the process has gone
            send(self._connection, message)

    def _receive(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, OSError) as error:
            self._process.join()
            code = self._process.exitcode or 0
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            hint = " The system may have run out of memory." if code == -9 else ""
            raise UserError(f"The collector process {cause}.{hint}") from error
        if isinstance(answer, UserError):
            raise answer
        return answer
