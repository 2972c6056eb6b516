"""Steps an environment for a viewer, and remembers what it saw. It knows nothing of the page."""

from collections import deque
from typing import Any

import numpy as np
import torch

from unilab_core import ArrayEnvState, ArrayRLEnv, ManagerBasedEnv, UserError
from unilab_core.hookspecs import Policy
from unilab_viz.frames import Frame, copied, overlay_array, physics_of

_REMEMBERED_BYTES = 300e6


class Player:
    """It does the resetting itself, one step late, so that an episode's last frame is seen."""

    def __init__(
        self, env: ArrayRLEnv | ManagerBasedEnv, policy: Policy | None, pause_on_done: bool
    ) -> None:
        """With no policy, the action is zero."""
        if not hasattr(env, "scene"):
            raise UserError("This task's physics is not UniLab's, so there is no scene to show.")
        self.env, self.policy, self.pause_on_done = env, policy, pause_on_done
        self.auto_reset = isinstance(env, ArrayRLEnv) and env.auto_reset
        if isinstance(env, ArrayRLEnv):
            env.auto_reset = False
        self.world, self.paused = 0, False
        self.endings = [""] * env.num_envs
        """Why each world's episode ended, or nothing while it goes on."""
        self._obs: dict[str, torch.Tensor] = {}
        self._steps = np.zeros(env.num_envs, int)
        self._history: deque[Frame] = deque()
        self.reset()
        size = sum(a.nbytes for part in vars(self.latest).values() for a in part.values())
        self._history = deque(self._history, max(int(_REMEMBERED_BYTES / (size + 10_000)), 2))

    @property
    def finished(self) -> bool:
        """Whether only a reset will move the chosen world again."""
        return self.pause_on_done and not self.auto_reset and bool(self.endings[self.world])

    def episode(self) -> list[Frame]:
        """The chosen world's episode so far, as far back as is remembered."""
        frames: list[Frame] = []
        for frame in reversed(self._history):
            step = frame.physics["steps"][self.world]
            if frames and step > frames[-1].physics["steps"][self.world]:
                break
            if not frames or step < frames[-1].physics["steps"][self.world]:
                frames.append(frame)
        return frames[::-1]

    def reset(self) -> None:
        if self.pause_on_done and self.endings[self.world]:
            self.paused = False
        self._history.clear()
        self._restart(np.ones(self.env.num_envs, bool))
        self._record({})

    def step(self) -> None:
        if self.finished:
            return
        ended = np.array(list(map(bool, self.endings)))
        if self.auto_reset and ended.any():
            self._restart(ended)
            if ended[self.world]:
                self._record({})
                return
        action = (
            self.policy(self._obs)
            if self.policy
            else torch.zeros(self.env.num_envs, self.env.action_size)
        )
        result = self.env.step(action)
        self._steps += 1
        if isinstance(result, ArrayEnvState):
            self._obs = result.obs
            self._record(
                result.info
                | {"reward_terms": result.info["reward_terms"] or {"reward": result.reward}}
            )
            if self.pause_on_done and not self.auto_reset:
                self.latest.keeping(self._history[-2], ended)
            self._note_endings(result)
        else:
            self._obs = result
            self._record({})

    def _restart(self, worlds: np.ndarray) -> None:
        result = self.env.reset(worlds)
        self._obs = result.obs if isinstance(result, ArrayEnvState) else result
        self._steps[worlds] = 0
        self.endings = ["" if new else old for new, old in zip(worlds, self.endings, strict=True)]

    def _note_endings(self, state: ArrayEnvState) -> None:
        causes = {**state.info["terminations"], "diverged": state.info["diverged"]}
        for world in state.done.nonzero()[:, 0].tolist():
            if not self.endings[world]:
                why = ", ".join(name for name, flags in causes.items() if flags[world])
                failed = bool(state.terminated[world])
                self.endings[world] = (
                    f"Failed: {why or 'terminated'}"
                    if failed
                    else f"Finished: {why or 'time limit'}"
                )
                self.paused |= self.pause_on_done and world == self.world

    def _record(self, info: dict[str, Any]) -> None:
        scene = self.env.scene
        physics = physics_of(scene) | {"steps": self._steps.copy()}
        overlays = {name: overlay_array(o, scene) for name, o in self.env.overlays().items()}
        signals = (copied(info.get(part, {})) for part in ("reward_terms", "metrics"))
        self.latest = Frame(physics, overlays, *signals)
        self._history.append(self.latest)
