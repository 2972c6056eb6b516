"""Steps an environment in real time and records it for scrubbing, whatever the renderer."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, ManagerBasedEnv, UserError
from unilab_core.contracts.playing import CheckpointPolicy
from unilab_core.envs import reward_shares
from unilab_core.hookspecs import Policy, RecurrentPolicy
from unilab_core.overlays import Ghost, Overlay, Points
from unilab_core.sim import Scene
from unilab_viz.geometry import body_poses, variant_indices

Arrays = dict[str, np.ndarray]

CHECKPOINT_POLL_SECONDS = 1.0
_MAX_HISTORY_BYTES = 300e6
_SNAPSHOT_OVERHEAD_BYTES = 10_000
_MAX_LAG_SECONDS, _SPEED_WINDOW_SECONDS, _SPEED_TOLERANCE = 0.1, 1.0, 0.9


@dataclass(frozen=True)
class Snapshot:
    """A copy of all envs at one step, from which they can be drawn. Arrays are (num_envs, ...)."""

    physics: Arrays
    """`poses`, `variants`, `qpos`, `qvel`, the backend's controls and each episode's `steps`."""
    overlays: Arrays
    """A ghost's qpos, points (NaN where hidden), or arrows' starts and tips, by overlay."""
    rewards: Arrays = field(default_factory=dict)
    """Each term's contribution to the reward. This and the next two are empty after a reset."""
    metrics: Arrays = field(default_factory=dict)
    """The episode's scores so far."""
    axes: Arrays = field(default_factory=dict)
    """The task's `Axis/*` logs, which measure an episode's progress."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for arrays in vars(self).values() for array in arrays.values())

    def step(self, env_id: int) -> int:
        """Return how many steps the env's episode had taken."""
        return int(self.physics["steps"][env_id])

    def copy_from(self, other: Self, mask: np.ndarray) -> None:
        """Overwrite the masked envs with their values in `other`."""
        for name, arrays in vars(self).items():
            sources = vars(other)[name]
            for key in arrays.keys() & sources.keys():
                arrays[key][mask] = sources[key][mask]


class SnapshotHistory:
    """A ring buffer of snapshots, with a cursor in the latest episode of the selected env."""

    def __init__(self, first: Snapshot, env_id: int) -> None:
        capacity = max(int(_MAX_HISTORY_BYTES / (first.nbytes + _SNAPSHOT_OVERHEAD_BYTES)), 2)
        self._snapshots, self.env_id = deque([first], capacity), env_id
        self.episode = deque([first])
        """One snapshot for each step of that episode that is still in the buffer."""
        self.cursor: int | None = None
        """The earlier step that is being shown, or None for the latest."""

    @property
    def latest(self) -> Snapshot:
        return self._snapshots[-1]

    @property
    def full(self) -> bool:
        return len(self._snapshots) == self._snapshots.maxlen

    @property
    def steps(self) -> range:
        """The steps that `episode` covers."""
        return range(self.episode[0].step(self.env_id), self.latest.step(self.env_id) + 1)

    @property
    def step(self) -> int:
        """The step that is being shown."""
        return self.steps[-1] if self.cursor is None else self.cursor

    @property
    def shown(self) -> Snapshot:
        """The snapshot to draw. While other envs run on, it may be later than `episode` ends."""
        return self.latest if self.cursor is None else self.episode[self.cursor - self.steps[0]]

    def add(self, snapshot: Snapshot) -> None:
        evicted = self._snapshots[0] if self.full else None
        self._snapshots.append(snapshot)
        self._extend_episode(snapshot)
        if self.episode[0] is evicted and len(self.episode) > 1:
            self.episode.popleft()

    def select_env(self, env_id: int) -> None:
        self.env_id, self.cursor, self.episode = env_id, None, deque([self._snapshots[0]])
        for snapshot in self._snapshots:
            self._extend_episode(snapshot)

    def seek(self, step: int) -> None:
        """Move the cursor to `step`, or to the nearest step in the buffer."""
        step = max(step, self.steps[0])
        self.cursor = step if step < self.steps[-1] else None

    def _extend_episode(self, snapshot: Snapshot) -> None:
        step, previous = snapshot.step(self.env_id), self.episode[-1].step(self.env_id)
        if step < previous:
            self.episode.clear()
        if step != previous:
            self.episode.append(snapshot)


class Player:
    """Steps an environment under a policy, or under the zero action if the policy is None.

    It takes over the auto-reset and does it one step late, so that terminal states are seen.
    """

    def __init__(
        self, env: ArrayRLEnv | ManagerBasedEnv, policy: Policy | None, pause_on_done: bool
    ) -> None:
        self.scene = scene_of(env)
        self.env, self.policy, self.pause_on_done = env, policy, pause_on_done
        self.checkpoints = policy if isinstance(policy, CheckpointPolicy) else None
        self.auto_reset = isinstance(env, ArrayRLEnv) and env.auto_reset
        if isinstance(env, ArrayRLEnv):
            env.auto_reset = False
        self.paused = False
        self.outcomes = [""] * env.num_envs
        """Why each env's episode ended, or an empty string while it goes on."""
        self.failed = np.zeros(env.num_envs, bool)
        """Whether each env's last finished episode was a failure."""
        self._obs: dict[str, Tensor] = {}
        self._steps = np.zeros(env.num_envs, int)
        self.history = SnapshotHistory(self._reset_envs(np.ones(env.num_envs, bool)), env_id=0)

    @property
    def env_id(self) -> int:
        """The index of the selected env."""
        return self.history.env_id

    @property
    def outcome(self) -> str:
        """Why the selected env's episode ended, if its terminal state is being shown."""
        return self.outcomes[self.env_id] if self.history.cursor is None else ""

    @property
    def awaiting_checkpoint(self) -> bool:
        return self.checkpoints is not None and self.checkpoints.current is None

    @property
    def blocked(self) -> bool:
        """Whether `step` would do nothing.

        Without auto-reset, other envs go on after the selected one's end until the history is full.
        """
        held = bool(self.outcome) and not self.auto_reset
        return self.awaiting_checkpoint or (held and (all(self.outcomes) or self.history.full))

    @property
    def playing(self) -> bool:
        return not (self.paused or self.blocked)

    def reset(self) -> None:
        """Reset every env, and switch to the upcoming checkpoint if there is one."""
        if self.pause_on_done and self.outcomes[self.env_id]:
            self.paused = False
        self._restart()

    def step(self) -> None:
        """Show the next step: a recorded one after scrubbing back, and otherwise a new one."""
        if self.blocked:
            return
        had_ended = bool(self.outcome)
        if self.history.cursor is not None:
            self.history.seek(self.history.cursor + 1)
        elif had_ended and self.auto_reset and self.checkpoints and self.checkpoints.upcoming:
            self._restart()
        else:
            self._simulate()
        if self.pause_on_done and self.outcome and not had_ended:
            self.paused = True

    def poll_checkpoints(self) -> None:
        """Look for a new checkpoint, and switch to it at once if the episode has not begun."""
        if self.checkpoints:
            self.checkpoints.poll()
            if self.checkpoints.upcoming and not self._steps[self.env_id]:
                self._restart()

    def _restart(self) -> None:
        if self.checkpoints:
            self.checkpoints.hand_over()
        self.failed[:] = False
        first = self._reset_envs(np.ones(self.env.num_envs, bool))
        self.history = SnapshotHistory(first, self.env_id)

    def _simulate(self) -> None:
        env, ended = self.env, np.array(list(map(bool, self.outcomes)))
        if self.auto_reset and ended.any():
            self.history.add(self._reset_envs(ended))
            if ended[self.env_id]:
                return
        zero_action = torch.zeros(env.num_envs, env.action_size)
        result = env.step(self.policy(self._obs) if self.policy else zero_action)
        state = result if isinstance(result, ArrayEnvState) else None
        self._obs = result.obs if isinstance(result, ArrayEnvState) else result
        self._steps += 1
        snapshot = self._snapshot(state)
        if not self.auto_reset:
            snapshot.copy_from(self.history.latest, ended)
        self.history.add(snapshot)
        for env_id in (state.done if state else self.scene.state.diverged).nonzero()[:, 0].tolist():
            self.outcomes[env_id] = self.outcomes[env_id] or _describe_outcome(state, env_id)
            self.failed[env_id] = self.outcomes[env_id].startswith("Failed")

    def _reset_envs(self, mask: np.ndarray) -> Snapshot:
        result = self.env.reset(mask)
        if isinstance(self.policy, RecurrentPolicy):
            self.policy.forget(torch.from_numpy(mask))
        self._obs = result.obs if isinstance(result, ArrayEnvState) else result
        self._steps[mask] = 0
        self.outcomes = ["" if new else old for new, old in zip(mask, self.outcomes, strict=True)]
        return self._snapshot(None)

    def _snapshot(self, state: ArrayEnvState | None) -> Snapshot:
        env, scene = self.env, self.scene
        physics = {
            "poses": body_poses(scene),
            "variants": variant_indices(scene),
            "steps": self._steps.copy(),
            **_to_numpy({"qpos": scene.state.qpos, "qvel": scene.state.qvel}),
            **_to_numpy(vars(scene.backend.control)),
        }
        overlays = {name: _overlay_array(each, scene) for name, each in env.overlays().items()}
        if state is None or not isinstance(env, ArrayRLEnv):
            return Snapshot(physics, overlays)
        info = state.info
        rewards = dict(info["reward_terms"] or {"reward": state.reward})
        rewards |= reward_shares(info, env.weighted_terms, env.step_dt)
        axes = {k.removeprefix("Axis/"): v for k, v in info["log"].items() if k.startswith("Axis/")}
        return Snapshot(physics, overlays, *map(_to_numpy, (rewards, info["metrics"], axes)))


def scene_of(env: ArrayRLEnv | ManagerBasedEnv) -> Scene:
    """Return the environment's scene, or raise `UserError` if it has its own physics."""
    if not hasattr(env, "scene"):
        raise UserError("This task's physics is not UniLab's, so there is no scene to show.")
    return env.scene


def _describe_outcome(state: ArrayEnvState | None, env_id: int) -> str:
    if state is None:  # An environment without episodes ends only by diverging.
        return "Failed: diverged"
    causes = {**state.info["terminations"], "diverged": state.info["diverged"]}
    names = ", ".join(name for name, mask in causes.items() if mask[env_id])
    if state.terminated[env_id]:
        return f"Failed: {names or 'terminated'}"
    return f"Finished: {names or 'time limit'}"


def _to_numpy(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def _overlay_array(overlay: Overlay, scene: Scene) -> np.ndarray:
    if isinstance(overlay, Ghost):
        return scene.ghost_qpos(overlay).numpy(force=True)
    points = overlay.pos_w.numpy(force=True).astype(np.float32)
    if not isinstance(overlay, Points):
        return np.stack([points, points + overlay.vector_w.numpy(force=True)], 2)
    if overlay.visible is not None:
        points[~overlay.visible.numpy(force=True)] = np.nan
    return points


class RateLimiter:
    """Schedules steps at `speed` times real time, and measures the speed that is reached."""

    def __init__(self, step_dt: float) -> None:
        self._step_dt, self.speed = step_dt, 1.0
        self.reset()

    def reset(self) -> None:
        """Discard the schedule and the measurement, as after a pause."""
        self.next_step_time = self._window_start = -math.inf
        self._window_steps = 0
        self.reduced_speed: float | None = None
        """The measured speed, if it is well below `speed`."""

    def set_speed(self, speed: float) -> None:
        self.speed = speed
        self.reset()

    def tick(self, now: float) -> None:
        """Record that a step begins at `now`, in seconds on a monotonic clock."""
        if self.next_step_time == -math.inf:
            self.next_step_time = self._window_start = now
        elif now >= self._window_start + _SPEED_WINDOW_SECONDS:
            reached = self._window_steps * self._step_dt / (now - self._window_start)
            self.reduced_speed = reached if reached < _SPEED_TOLERANCE * self.speed else None
            self._window_start, self._window_steps = now, 0
        self._window_steps += 1
        scheduled = self.next_step_time + self._step_dt / self.speed
        self.next_step_time = max(scheduled, now - _MAX_LAG_SECONDS)
