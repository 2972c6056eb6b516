"""Collecting experience by stepping the training envs, in this process or in a second one."""

import atexit
import io
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from unilab_core import UserError
from unilab_core.errors import notify
from unilab_core.tasks import validate
from unilab_rl.config import TrainSetup, find_algorithm
from unilab_rl.contracts import Algorithm, Experience, Explorer, Ranks, TaskShape
from unilab_rl.devices import is_cpu, restore_generator, set_threads
from unilab_rl.environments import build_env, shape_of
from unilab_rl.memory import explain_out_of_memory
from unilab_rl.processes import ignore_broken_pipe, spawn_server

_EXIT_TIMEOUT_SECONDS = 2
_RANK_SEED_STRIDE = 1_000_003


class Collector:
    """Steps the envs in this process."""

    def __init__(self, setup: TrainSetup[Any]) -> None:
        self.env = build_env(setup)
        self.shape = shape_of(self.env)
        self._rng = torch.Generator(self.env.device).manual_seed(setup.seed + 2**30)

    def begin(self, environment_steps: int, spread_time_outs: bool = False) -> Mapping[str, Tensor]:
        """Reset every env, and return the first observations."""
        self.env.update_curriculum(environment_steps)
        self._obs = _cloned(self.env.reset().obs)
        if spread_time_outs and (limit := self.env.max_episode_steps):
            shape, rng = (self.env.num_envs,), self._rng
            self.env.shorten_episodes(torch.randint(limit, shape, generator=rng, device=rng.device))
        return self._obs

    @torch.no_grad()
    def collect(self, environment_steps: int, behavior: Algorithm | Explorer) -> Experience:
        """Take one vector step with the actions of the `behavior` policy."""
        env, obs = self.env, self._obs
        stage = env.update_curriculum(environment_steps)
        action = behavior.act(obs, self._rng, environment_steps)
        state = env.step(action)
        final_obs = _cloned(state.final_obs)
        next_obs = state.obs if env.auto_reset else env.reset(state.done).obs
        self._obs = final_obs if next_obs is state.final_obs else _cloned(next_obs)
        return Experience(
            obs=obs,
            action=action,
            reward=state.reward,
            terminated=state.terminated,
            truncated=state.truncated,
            final_obs=final_obs,
            next_obs=self._obs,
            info=state.info,
            stage=stage,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"env": self.env.state_dict(), "rng": self._rng.get_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = dict(state["env"])
        if "rng" in saved:  # it may come from another kind of device
            restore_generator(self.env.rng, saved["rng"])
            saved["rng"] = self.env.rng.get_state()
        self.env.load_state_dict(saved)
        restore_generator(self._rng, state["rng"])

    def close(self) -> None:
        self.env.close()


def _cloned(obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy observations, since an algorithm may keep them while the task reuses its buffers."""
    return {group: values.clone() for group, values in obs.items()}


class ProcessCollector:
    """A `Collector` in a second process, which takes the next step while the learner updates.

    One step is in flight at a time, and its request carries the explorer's weights. The policy
    therefore lags by exactly one iteration's updates, and a seed always gives the same run.
    """

    def __init__(self, setup: TrainSetup[Any], num_ranks: int) -> None:
        self._total_envs = setup.env.num_envs * num_ranks
        self._process, self._connection = spawn_server(_serve, "collector")
        atexit.register(self.close)  # Python waits at exit for the processes that it spawned
        self._in_flight = False
        self._next_step: Experience | None = None
        self._shape: TaskShape | None = None
        self._send(setup.model_dump(mode="json"))

    @property
    def shape(self) -> TaskShape:
        """The task's sizes. The first read waits for the process to build its environment."""
        if self._shape is None:
            self._shape = self._receive()
        return self._shape

    def begin(self, environment_steps: int, spread_time_outs: bool = False) -> Mapping[str, Tensor]:
        self._obs = self._call(_Worker.begin, environment_steps, spread_time_outs)
        return self._obs

    def collect(self, environment_steps: int, algorithm: Algorithm) -> Experience:
        """Return the step that the last call requested, and request the next one."""
        if algorithm.explorer is None:
            raise UserError("An algorithm that defines `new_explorer` must set `explorer`.")
        weights = list(algorithm.explorer.network.state_dict().values())
        self._await_step()
        step = self._next_step or self._call(_Worker.collect_with, weights, environment_steps)
        self._send((_Worker.collect_with, weights, environment_steps + self._total_envs))
        self._next_step, self._in_flight = None, True
        acted_on, self._obs = self._obs, step.next_obs
        return replace(step, obs=acted_on)

    def state_dict(self) -> dict[str, Any]:
        return self._call(_Worker.state_dict)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._call(_Worker.load_state_dict, state)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._connection.close()
        self._process.join(_EXIT_TIMEOUT_SECONDS)
        self._process.kill()
        self._process.join()

    def _await_step(self) -> None:
        if self._in_flight:
            self._next_step, self._in_flight = self._receive(), False

    def _call(self, method: Callable[..., object], *arguments: object) -> Any:
        self._await_step()
        self._send((method, *arguments))
        return self._receive()

    def _send(self, message: object) -> None:
        with suppress(OSError):  # the next receive reports why the process has gone
            _send(self._connection, message)

    def _receive(self) -> Any:
        try:
            reply = self._connection.recv()
        except (EOFError, OSError) as error:
            self._process.join()
            code = self._process.exitcode or 0
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            hint = " The system may have run out of memory." if code == -9 else ""
            raise UserError(f"The collector process {cause}.{hint}") from error
        if isinstance(reply, UserError):
            raise reply
        return reply


class _Worker(Collector):
    """The collector inside the second process, with its own copy of the explorer."""

    def __init__(self, setup: TrainSetup[Any]) -> None:
        super().__init__(setup)
        self._explorer = find_algorithm(setup.algo.name).new_explorer(setup, self.shape)
        self._weights = list(self._explorer.network.state_dict().values())

    def collect_with(self, weights: Sequence[Tensor], environment_steps: int) -> Experience:
        """Take a step under `weights`. `obs` is left out, since the trainer has it already."""
        for own, latest in zip(self._weights, weights, strict=True):
            own.copy_(latest)
        return replace(self.collect(environment_steps, self._explorer), obs={})


def _serve(connection: Connection) -> None:
    """Call the `_Worker` methods that the trainer requests, until it closes the connection."""
    try:
        with ignore_broken_pipe(), explain_out_of_memory():
            config = connection.recv()
            setup = validate(TrainSetup, config["task"]["name"], config)
            set_threads(1)
            with closing(_Worker(setup)) as worker:
                _send(connection, worker.shape)
                while True:
                    method, *arguments = connection.recv()
                    _send(connection, method(worker, *arguments))
    except Exception as error:
        crash = UserError(f"The collector process failed.\n{traceback.format_exc().rstrip()}")
        with suppress(OSError):  # a closed connection is the normal way to end
            _send(connection, error if type(error) is UserError else crash)


class _ArrayPickler(pickle.Pickler):
    """Pickles tensors as NumPy arrays, which is many times faster than torch's own way."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.from_numpy, (value.numpy(force=True),)
        return NotImplemented


def _send(connection: Connection, message: object) -> None:
    stream = io.BytesIO()
    _ArrayPickler(stream, pickle.HIGHEST_PROTOCOL).dump(message)
    connection.send_bytes(stream.getbuffer())


def open_collector(setup: TrainSetup[Any], ranks: Ranks) -> Collector | ProcessCollector:
    """Return the collector that `train.collector` asks for, with a seed of this rank's own."""
    own = setup.model_copy(update={"seed": (setup.seed + _RANK_SEED_STRIDE * ranks.index) % 2**32})
    if setup.train.collector == "inline":
        return Collector(own)
    # A backend other than `mujoco` takes the current GPU, if there is one.
    envs_on_gpu = setup.env.backend != "mujoco" and torch.cuda.is_available()
    if not _defines_explorer(find_algorithm(setup.algo.name)):
        reason = f"The algorithm {setup.algo.name!r} collects in the training process"
    elif not is_cpu(setup.train.device) or envs_on_gpu:
        # A second process would take the weights and the experience through the host each step.
        reason = "A run that uses a GPU collects in the training process"
    else:
        return ProcessCollector(own, ranks.count)
    if ranks.index == 0:
        notify(f"{reason}, whatever train.collector says.")
    return Collector(own)


def _defines_explorer(algorithm: type[Algorithm]) -> bool:
    return any("new_explorer" in vars(base) for base in algorithm.__mro__ if base is not Algorithm)
