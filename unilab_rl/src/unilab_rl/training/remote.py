"""A collector in a second process, which takes the next step while this one learns."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from torch import Tensor, nn

from unilab_core import UserError
from unilab_rl.config import TrainSetup
from unilab_rl.experience import EnvShape, Experience
from unilab_rl.training.channel import send

_SECONDS_TO_EXIT = 2


class RemoteCollector:
    """Stands in for `Collector`.

    The queue holds one step, and each request carries the actor's weights. The policy therefore
    lags by exactly one iteration's updates, and a seed gives the same run every time.
    """

    def __init__(self, setup: TrainSetup[Any], ranks: int) -> None:
        self._num_envs = setup.env.num_envs * ranks
        self._connection, theirs = Pipe()
        # A fresh interpreter: `multiprocessing` would run the user's main script again.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "unilab_rl.training.worker", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            process_group=0,
        )
        theirs.close()
        self._in_flight = False
        self._ready: Experience | None = None
        self._shape: EnvShape | None = None
        self._send(sys.path, setup.model_dump(mode="json"))

    @property
    def shape(self) -> EnvShape:
        """Waits for the process to build its environment."""
        if self._shape is None:
            self._shape = self._receive()
        return self._shape

    def begin(self, environment_steps: int) -> Tensor:
        return self._call("begin", environment_steps)

    def collect(self, environment_steps: int, actor: nn.Module) -> Experience:
        weights = list(actor.state_dict().values())
        self._land()
        step = self._ready or self._call("collect", environment_steps, weights)
        self._send("collect", environment_steps + self._num_envs, weights)
        self._ready, self._in_flight = None, True
        return step

    def state_dict(self) -> dict[str, Any]:
        return self._call("state_dict")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._call("load_state_dict", state)

    def close(self) -> None:
        self._connection.close()
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _land(self) -> None:
        if self._in_flight:
            self._ready, self._in_flight = self._receive(), False

    def _call(self, *request: object) -> Any:
        self._land()
        self._send(*request)
        return self._receive()

    def _send(self, *request: object) -> None:
        with suppress(OSError):  # the next receive reports why the process has gone
            send(self._connection, request)

    def _receive(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, OSError) as error:
            code = self._process.wait()
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            hint = " The system may have run out of memory." if code == -9 else ""
            raise UserError(f"The collector process {cause}.{hint}") from error
        if isinstance(answer, UserError):
            raise answer
        return answer
