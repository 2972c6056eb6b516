"""Keeps the CPU's cores on physics while the search proposes its next candidates."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event

import mujoco

from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Engine, Rollouts
from unilab_chord.planning.schedule import Schedule
from unilab_chord.planning.simulator import Simulator
from unilab_chord.planning.worlds import World


class Crew(Engine):
    """Each call's worlds are stepped by one thread, so no core waits for another between frames.

    A call's result does not depend on which thread takes it, or when.
    """

    def __init__(self, problem: Problem, model: mujoco.MjModel, threads: int) -> None:
        # An arm's kinematics cost the same for any number of worlds, and hold the GIL.
        self.most_worlds = 16 if problem.placement else 8
        self._new_simulator = partial(Simulator, problem, model, self.most_worlds)
        self._idle: SimpleQueue[Simulator] = SimpleQueue()
        self._pool = ThreadPoolExecutor(threads, "planning") if threads > 1 else None
        self._cancelled = Event()

    def submit(
        self, schedules: Sequence[Schedule], worlds: Sequence[World]
    ) -> Callable[[], Rollouts]:
        work = partial(self._run, schedules, worlds, self._cancelled)
        return self._pool.submit(work).result if self._pool else work

    def cancel(self) -> None:
        self._cancelled.set()
        self._cancelled = Event()

    def close(self) -> None:
        self.cancel()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _run(
        self, schedules: Sequence[Schedule], worlds: Sequence[World], cancelled: Event
    ) -> Rollouts:
        try:
            simulator = self._idle.get_nowait()
        except Empty:
            simulator = self._new_simulator()
        rollouts = simulator.run(schedules, worlds, cancelled.is_set)
        self._idle.put(simulator)
        return rollouts
