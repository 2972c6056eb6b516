"""What a simulator is asked for and gives back, whichever engine it steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from unilab_chord.limits import OBJECT_ANGLE_LIMIT, OBJECT_LIMIT, WRIST_LIMIT
from unilab_chord.planning import anchoring
from unilab_chord.planning.poses import body_poses
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.schedule import Schedule
from unilab_chord.planning.worlds import World

FAILURES = (
    f"a wrist is {100 * WRIST_LIMIT:.0f} cm from the recorded one",
    f"the object is {100 * OBJECT_LIMIT:.0f} cm from its recording",
    f"the object has turned {OBJECT_ANGLE_LIMIT} rad from its recording",
    "the hinge is too far from its recorded angle",
    "the simulation diverges",
)


@dataclass(frozen=True)
class Rollouts:
    """Tables are (worlds, T, ...), and mean nothing past the frame at which a world fails."""

    frames: np.ndarray
    """How many frames each world kept within the limits."""
    failure: np.ndarray
    """An index into `FAILURES`, or −1."""
    bodies: np.ndarray
    """The bodies' poses after each step, (·, ·, B, 7)."""
    corrections: np.ndarray
    """What steering did, (·, ·, H, 6)."""
    qpos: np.ndarray
    """The first world's before each step, (T, ·): the robot's, then the objects'."""
    qvel: np.ndarray


class Engine(ABC):
    """Plays schedules with the task's physics and none of its terms."""

    most_worlds: int
    """How many one call may be given."""

    @abstractmethod
    def submit(
        self, schedules: Sequence[Schedule], worlds: Sequence[World]
    ) -> Callable[[], Rollouts]:
        """One schedule in each world. Calling the result, once, waits for the rollouts."""

    @abstractmethod
    def cancel(self) -> None:
        """Give up all that has been submitted so far. None of it may be waited for afterwards."""

    @abstractmethod
    def close(self) -> None: ...


class Outcome(NamedTuple):
    """The state after each step. Tables are (worlds, frames, ...)."""

    palms: np.ndarray
    """Their positions, (·, ·, H, 3)."""
    bodies: np.ndarray
    """Their poses, (·, ·, B, 7)."""
    hinge: np.ndarray
    """Its angle, (·, ·, 0 or 1)."""
    diverged: np.ndarray


class Referee:
    """Says when a world has left the task's limits."""

    def __init__(self, problem: Problem) -> None:
        motion = problem.reference.motion
        self._wrists, self._bodies = motion.wrist_pos, body_poses(motion)
        self._hinge, self._hinge_limit = motion.hinge_pos, problem.hinge_limit or np.inf

    def first_failures(self, frames: slice, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
        """For each world, the first of these `frames` at which it fails and how, or −1 for how."""
        recorded, bodies = self._bodies[frames], outcome.bodies
        agreement = np.abs((bodies[..., 3:] * recorded[..., 3:]).sum(-1))
        ways = [
            _farthest(outcome.palms - self._wrists[frames]) > WRIST_LIMIT,
            _farthest(bodies[..., :3] - recorded[..., :3]) > OBJECT_LIMIT,
            agreement.min(-1) < np.cos(OBJECT_ANGLE_LIMIT / 2),
            (abs(outcome.hinge - self._hinge[frames]) > self._hinge_limit).any(-1),
        ]
        # A world that has diverged is nowhere, so that is all that is said of it.
        broken = np.stack([*(way & ~outcome.diverged for way in ways), outcome.diverged], -1)
        frame, way = np.divmod(broken.reshape(len(bodies), -1).argmax(1), len(FAILURES))
        return frames.start + frame, np.where(broken.any((1, 2)), way, -1)


class Targets(NamedTuple):
    """Schedules side by side, (worlds, T, H, ...), with the fields of one."""

    drive: np.ndarray
    """Moved with the bodies as they lie in each world."""
    velocity: np.ndarray
    """As much of it as the wrists feed forward."""
    gains: np.ndarray
    body: np.ndarray
    wanted: np.ndarray

    @classmethod
    def of(cls, problem: Problem, schedules: Sequence[Schedule], starts: np.ndarray) -> Self:
        """`starts` are the objects' first coordinates in each world."""
        drive, velocity, gains, body, wanted, weights = (
            np.array([getattr(schedule, name) for schedule in schedules])
            for name in (*cls._fields, "anchor")
        )
        roots = problem.reference.roots
        actual = torch.from_numpy(starts[:, : 7 * roots].reshape(-1, 1, roots, 7))
        recorded = torch.from_numpy(body_poses(problem.reference.motion)[0, :roots])
        wrists = torch.from_numpy(drive)
        wrists[..., :3], wrists[..., 3:7] = anchoring.anchored(
            wrists[..., :3],
            wrists[..., 3:7],
            torch.from_numpy(weights),
            anchoring.displacement(actual, recorded),
            recorded[:, :3],
        )
        return cls(drive, velocity * problem.rig.gains.feed_velocity, gains, body, wanted)

    @property
    def first_steered(self) -> int:
        """The frame in which any world starts to steer, or T."""
        return int(np.append(self.gains[..., 0].any((0, 2)), True).argmax())


def _farthest(offsets: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(offsets).sum(-1).max(-1))
