"""Makes one demonstration: it adapts the plan, and records the result as a dataset's episode."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.cameras import camera_sensors
from unilab_chord.control.controller import ServoTargets
from unilab_chord.control.limits import JointMonitor
from unilab_chord.control.plan import Plan
from unilab_chord.control.scene import build_scene
from unilab_chord.control.signals import RobotSignals
from unilab_chord.demos.adaptation import PlanAdapter
from unilab_chord.demos.variation import DemosCfg, Variation, resized_objects
from unilab_chord.hands.clearance import ArmClearance
from unilab_chord.planning.optimizer import Validation
from unilab_chord.planning.rollouts import RolloutSimulator
from unilab_chord.planning.trajectory import stack_windows
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.scene.building import SIM
from unilab_core.sim import Scene
from unilab_rl import Episode, VideoFrames

_FIRST_ENV = torch.tensor([0])


class Demonstrator:
    """Makes a clip's demonstrations. Each depends on only the seed and its attempt's number."""

    def __init__(
        self, clip: ReferenceClip, plan: Plan, cfg: DemosCfg, seed: int, instruction: str
    ) -> None:
        self._clip, self._seed, self._instruction = clip, seed, instruction
        self._adapter = PlanAdapter(clip, plan, cfg)
        self.robot = self._adapter.robot
        self.scene_for = cache(self._build_scene)
        """A function from a size to a scene of one env, with those objects and any cameras."""

    @torch.inference_mode()
    def attempt(self, number: int) -> Episode | None:
        """Draw an episode, and return it if the robot succeeds in it within its limits."""
        rng = np.random.default_rng([self._seed, number])
        repair_seed, appearance_seed = rng.integers(2**31, size=2).tolist()
        goal = self._adapter.draw(rng)
        simulator, result = self._adapter.adapt(goal, repair_seed)
        with closing(simulator.scene):
            if not result.passed[0]:
                return None
            repaired = simulator.steps > len(simulator.problem.frames)
            recorder = _Recorder(simulator, goal.variation)
            simulator.run(
                stack_windows([result.trajectory]), result.conditions, before_step=recorder
            )
            recorder.measure_last_step()
        metadata: dict[str, float] = {"attempt": number, "success": True, "repaired": repaired}
        metadata["reaches"] = bool(goal.plan_steps[0] < 0)
        metadata |= _describe(goal.variation) | recorder.scores(result)
        # The planner senses an arm's contacts in one substep only, and may miss a graze.
        if metadata.get("scores/arm_clearance_cm", 1) <= 0:
            return None
        videos = self._render(goal.variation.size, recorder.states, appearance_seed)
        return Episode(self._instruction, recorder.columns(), metadata, videos)

    def _build_scene(self, size: float) -> Scene:
        clip = self._clip
        cfg = build_scene(self.robot, [resized_objects(clip.reference, size)], assisted=False)
        cameras = clip.cfg.cameras
        sensors = camera_sensors(cameras, clip.rig, clip.reference) if cameras else {}
        return Scene(replace(cfg, sensors=sensors), SIM, threads=1)

    def _render(self, size: float, states: list[Tensor], seed: int) -> dict[str, VideoFrames]:
        if not (cfg := self._clip.cfg.cameras):
            return {}
        scene = self.scene_for(size)
        if cfg.randomize:
            rng, everywhere = torch.Generator().manual_seed(seed), torch.tensor([True])
            scene.appearance.randomize_lighting(rng, everywhere)
            for entity in ("objects", "stage"):
                scene.appearance.randomize_colors(scene[entity].geoms(), rng, everywhere)
        videos = {name: VideoFrames() for name in scene.cameras}
        for state in states:
            scene.restore(_FIRST_ENV, state)
            for name, camera in scene.cameras.items():
                videos[name].append(camera.render([0])[0])
        return videos


def _describe(variation: Variation) -> dict[str, float]:
    x, y = variation.shift.tolist()
    factors = {name: float(getattr(variation, name)) for name in ("size", "mass", "friction")}
    values = {"x": x, "y": y, "yaw": float(variation.yaw), **factors}
    return {f"variation/{name}": value for name, value in values.items()}


class _Recorder:
    """Notes the first env of a simulator before each of its steps."""

    states: list[Tensor]
    """The scene's saved state before each step."""

    def __init__(self, simulator: RolloutSimulator, variation: Variation) -> None:
        self._scene, self._limits = simulator.scene, simulator.problem.limits
        self._signals, self._variation = RobotSignals(self._scene, simulator.views), variation
        self._monitor, self._peaks = JointMonitor(self._scene, self._limits), self._limits.peaks()
        self.states = []
        self._frames: dict[str, list[np.ndarray]] = defaultdict(list)
        self._measured: list[dict[str, Tensor]] = []

    def __call__(self, targets: ServoTargets) -> None:
        scene = self._scene
        if not self.states:
            self._monitor.restart(torch.ones(scene.num_envs, dtype=torch.bool))
        self._measured.append(self._monitor.measure_with_efforts())
        self.states.append(scene.save(_FIRST_ENV))
        values = self._signals.observed(self._variation.size) | self._signals.applied()
        values |= {"observation.qpos": scene.state.qpos, "observation.qvel": scene.state.qvel}
        for name, value in values.items():
            self._frames[name].append(value[0].numpy().copy())

    def measure_last_step(self) -> None:
        self._measured.append(self._monitor.measure_with_efforts())

    def columns(self) -> dict[str, np.ndarray]:
        length, variation = len(self.states), self._variation
        is_last = np.arange(length)[:, None] == length - 1
        factors = np.array([variation.mass, variation.friction], np.float32)
        return {
            **{name: np.array(frames) for name, frames in self._frames.items()},
            "control.mass_and_friction": np.tile(factors, (length, 1)),
            "next.done": is_last,
            "next.success": is_last,
        }

    def scores(self, result: Validation) -> dict[str, float]:
        """Return the episode's error from its own goal, and what it asks of the hardware."""
        steps = {n: torch.stack([m[n][0] for m in self._measured]) for n in self._measured[0]}
        scores = {n: float(self._monitor.peak(steps, p).max()) for n, p in self._peaks.items()}
        scores["mppe_cm"] = 100 * float(result.rollout.scores.mppe[0].mean())
        if self._limits.arm_count:
            clearance = ArmClearance(self._scene.model)
            scores["arm_clearance_cm"] = 100 * min(map(clearance, self._frames["observation.qpos"]))
        return {f"scores/{name}": value for name, value in scores.items()}
