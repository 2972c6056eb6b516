"""Steps an environment for a viewer, and remembers what it saw. It knows nothing of the page."""

import numpy as np
import torch

from unilab_core import ArrayEnvState, ArrayRLEnv, ManagerBasedEnv, UserError
from unilab_core.contracts.playing import CheckpointPolicy
from unilab_core.hookspecs import Policy, RecurrentPolicy
from unilab_core.sim import Scene
from unilab_viz.frames import Frame, overlay_array, physics_of, signals_of
from unilab_viz.history import History

SECONDS_BETWEEN_POLLS = 1.0


def scene_of(env: ArrayRLEnv | ManagerBasedEnv) -> Scene:
    if not hasattr(env, "scene"):
        raise UserError("This task's physics is not UniLab's, so there is no scene to show.")
    return env.scene


class Player:
    """It does the resetting itself, one step late, so that an episode's last frame is seen."""

    def __init__(
        self, env: ArrayRLEnv | ManagerBasedEnv, policy: Policy | None, pause_on_done: bool
    ) -> None:
        """With no policy, the action is zero."""
        self.scene = scene_of(env)
        self.env, self.policy, self.pause_on_done = env, policy, pause_on_done
        self.checkpoints = policy if isinstance(policy, CheckpointPolicy) else None
        self.auto_reset = isinstance(env, ArrayRLEnv) and env.auto_reset
        if isinstance(env, ArrayRLEnv):
            env.auto_reset = False
        self.paused = False
        self.endings = [""] * env.num_envs
        """Why each world's episode ended, or nothing while it goes on."""
        self.failed = np.zeros(env.num_envs, bool)
        """Whether the last episode that each world ended was a failure."""
        self._obs: dict[str, torch.Tensor] = {}
        self._steps = np.zeros(env.num_envs, int)
        self.history = History(self._restart(np.ones(env.num_envs, bool)), world=0)

    @property
    def world(self) -> int:
        return self.history.world

    @property
    def latest(self) -> Frame:
        return self.history.latest

    @property
    def ending(self) -> str:
        """Why the chosen world's episode ended, if its last frame is the one shown."""
        return self.endings[self.world] if self.history.looking_at is None else ""

    @property
    def waiting(self) -> bool:
        """Whether the run has yet to save a checkpoint."""
        return self.checkpoints is not None and self.checkpoints.current is None

    @property
    def stuck(self) -> bool:
        """Whether `step` can do nothing.

        Past a held world's end the others go on, but not so far as to make it be forgotten.
        """
        held = bool(self.ending) and not self.auto_reset
        return self.waiting or (held and (all(self.endings) or self.history.full))

    @property
    def playing(self) -> bool:
        return not (self.paused or self.stuck)

    def reset(self) -> None:
        """Start every world again, under the upcoming checkpoint if there is one."""
        if self.pause_on_done and self.endings[self.world]:
            self.paused = False
        self._begin()

    def step(self) -> None:
        """Show the next step: a remembered one while looking back, and otherwise a new one."""
        if self.stuck:
            return
        had_ended = bool(self.ending)
        if self.history.looking_at is not None:
            self.history.look_at(self.history.looking_at + 1)
        elif had_ended and self.auto_reset and self.checkpoints and self.checkpoints.upcoming:
            self._begin()
        else:
            self._simulate()
        if self.pause_on_done and self.ending and not had_ended:
            self.paused = True

    def poll_checkpoints(self) -> None:
        """An episode that has not begun need not wait for its end to change policy."""
        if self.checkpoints:
            self.checkpoints.poll()
            if self.checkpoints.upcoming and not self._steps[self.world]:
                self._begin()

    def _begin(self) -> None:
        if self.checkpoints:
            self.checkpoints.hand_over()
        self.failed[:] = False
        self.history = History(self._restart(np.ones(self.env.num_envs, bool)), self.world)

    def _simulate(self) -> None:
        ended = np.array(list(map(bool, self.endings)))
        if self.auto_reset and ended.any():
            self.history.add(self._restart(ended))
            if ended[self.world]:
                return
        action = (
            self.policy(self._obs)
            if self.policy
            else torch.zeros(self.env.num_envs, self.env.action_size)
        )
        result = self.env.step(action)
        self._steps += 1
        frame = self._frame(result if isinstance(result, ArrayEnvState) else None)
        self.history.add(frame if self.auto_reset else frame.keeping(self.latest, ended))
        self._obs = result.obs if isinstance(result, ArrayEnvState) else result
        for world, ending in self._endings_in(result).items():
            self.endings[world] = self.endings[world] or ending
            self.failed[world] = self.endings[world].startswith("Failed")

    def _restart(self, worlds: np.ndarray) -> Frame:
        result = self.env.reset(worlds)
        if isinstance(self.policy, RecurrentPolicy):
            self.policy.forget(torch.from_numpy(worlds))
        self._obs = result.obs if isinstance(result, ArrayEnvState) else result
        self._steps[worlds] = 0
        self.endings = ["" if new else old for new, old in zip(worlds, self.endings, strict=True)]
        return self._frame(None)

    def _endings_in(self, result: ArrayEnvState | dict[str, torch.Tensor]) -> dict[int, str]:
        if not isinstance(result, ArrayEnvState):
            diverged = self.scene.state.diverged
            return dict.fromkeys(diverged.nonzero()[:, 0].tolist(), "Failed: diverged")
        causes = {**result.info["terminations"], "diverged": result.info["diverged"]}
        endings = {}
        for world in result.done.nonzero()[:, 0].tolist():
            why = ", ".join(name for name, flags in causes.items() if flags[world])
            endings[world] = (
                f"Failed: {why or 'terminated'}"
                if result.terminated[world]
                else f"Finished: {why or 'time limit'}"
            )
        return endings

    def _frame(self, state: ArrayEnvState | None) -> Frame:
        env = self.env
        physics = physics_of(env.scene) | {"steps": self._steps.copy()}
        overlays = {name: overlay_array(o, env.scene) for name, o in env.overlays().items()}
        signals = signals_of(env, state) if state and isinstance(env, ArrayRLEnv) else {}
        return Frame(physics, overlays, **signals)
