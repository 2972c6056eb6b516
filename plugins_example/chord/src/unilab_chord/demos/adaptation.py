"""Moves a plan to one episode's objects and start, and repairs it where it then fails.

The plan's own rollout stands in for the recording, since the robot is known to manage that grasp.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import mujoco
import numpy as np

from unilab_chord.control.criteria import mppe_between
from unilab_chord.control.plan import Plan
from unilab_chord.demos.variation import (
    DemosCfg,
    Variation,
    moved,
    placement_of,
    resized_motion,
    resized_objects,
    start_poses,
    with_approach,
)
from unilab_chord.hands.rig import Rig, joint_values
from unilab_chord.planning.forces import initial_trajectory
from unilab_chord.planning.optimizer import TrajectoryOptimizer, Validation
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import EnvConditions, RolloutSimulator
from unilab_chord.planning.timing import find_slowed_steps
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.retargeting.arm_placement import (
    REACH_TOLERANCE,
    ArmPlacement,
    build_arm_rig,
    place_arms,
)
from unilab_chord.scene.building import (
    CollisionGroup,
    PassiveObjects,
    add_objects,
    add_stage,
    pose_objects,
)
from unilab_chord.scene.geometry import pose_to_local, pose_to_world
from unilab_chord.scene.reference import Motion, Reference

_NARROWING = (1.0,) * 12 + (0.7, 0.7, 0.5, 0.5, 0.3, 0.3, 0.15, 0.0)
"""The share of the ranges in each try at a draw. A small table may leave little room."""
_SETTLING_STEPS, _MAX_SETTLING = 8, 0.01
"""An object still rests where it is put if it moves by less than these metres in these steps."""
_FRAME_STRIDE, _EXTRA_DEPTH = 3, 0.004
"""One frame in this many is checked for overlaps, which may be this much deeper than the plan's."""


class Task(NamedTuple):
    """What the robot is to do in one episode."""

    variation: Variation
    clip: ReferenceClip
    """The motion to follow, with the episode's objects."""
    drive: Motion
    """The same, with the plan's servo targets as its hands."""
    placement: ArmPlacement | None


class PlanAdapter:
    """Draws episodes for one planned clip, and adapts the plan to them."""

    def __init__(self, clip: ReferenceClip, plan: Plan, cfg: DemosCfg) -> None:
        self._cfg, self._plan = cfg, plan
        # A plan has the state before each step, and a reference the goal for its end.
        after = np.minimum(np.arange(len(plan.motion)) + 1, len(plan.motion) - 1)
        rollout = plan.motion.at_frames(after, plan.motion.fps)
        clip = clip.slowed(plan.slowed_steps)
        self._clip = clip = replace(clip, reference=replace(clip.reference, motion=rollout))
        self._arms = place_arms(clip, plan.arms.bases, plan.arms.pos[0]) if plan.arms else None
        self.robot: Rig = build_arm_rig(clip, plan.arms.bases) if plan.arms else clip.rig
        passive, last = PassiveObjects(clip.reference, clip.rig.collisions), len(rollout) - 1
        frames = np.linspace(0, last, 12).astype(int)
        self._resting = [(f, at) for f in frames if (at := _stays(passive, rollout, f)).any()]
        """Frames in which some bodies rest on a support, with a mask of those bodies."""
        self._starts_free = bool(_stays(passive, rollout, 0).all() or not rollout.touching[0].any())
        self._overlaps = cache(self._overlap_checker)
        self._tolerated = self._overlaps(1.0).depth(clip.reference.motion, self._arms, 0)

    def draw(self, rng: np.random.Generator) -> Task:
        """Draw an episode that the table and the arms' reach allow."""
        for share in _NARROWING:
            variation = Variation.sample(self._cfg, self._clip.rig, rng).narrowed(share)
            if task := self._task_if_allowed(variation):
                return task
        # The last draw is placed as recorded, where the plan itself is known to work.
        return self._task(variation, approaches=False)._replace(placement=self._arms)

    def adapt(self, task: Task, seed: int) -> tuple[RolloutSimulator, Validation]:
        """Return the episode's best rollout, and its simulator for the caller to close."""
        clip, drive, placement = task.clip, task.drive, task.placement
        if (steps := find_slowed_steps(clip, placement)) is not None:
            clip, drive = clip.slowed(steps), drive.at_frames(steps, drive.fps)
            placement = placement and placement.refit(clip, steps)
        clip = replace(clip, cfg=clip.cfg.model_copy(update={"plan_seed": seed}))
        problem, variation = Problem(clip, placement), task.variation
        initial = initial_trajectory(problem)
        is_planned = (clip.recorded_frames >= 0)[:, None, None]
        initial = initial._replace(drive=np.where(is_planned, drive.hand_poses(), initial.drive))
        roots, simulator = clip.reference.roots, RolloutSimulator(problem, threads=1)
        conditions = EnvConditions(
            disturbance=np.zeros(1),
            dynamics=np.array([[variation.mass, variation.friction]]),
            shift=np.zeros((1, roots, 3)),
            yaw=np.zeros((1, roots, 1)),
        )
        optimizer = TrajectoryOptimizer(problem, simulator, initial, lambda share: None)
        return simulator, optimizer.repair(conditions, self._cfg.budget * len(problem.frames))

    def _task_if_allowed(self, variation: Variation) -> Task | None:
        task = self._task(variation, self._starts_free)
        reference = task.clip.reference
        lead = len(reference.motion) - len(self._plan.motion)
        passive = PassiveObjects(reference, self._clip.rig.collisions)
        if not all(
            _stays(passive, reference.motion, lead + f)[at].all() for f, at in self._resting
        ):
            return None
        if self._arms:
            steps = (np.arange(len(reference.motion)) - lead).clip(min=0)
            task = task._replace(placement=(arms := self._arms.refit(task.clip, steps)))
            if (arms.errors > np.maximum(REACH_TOLERANCE, self._arms.errors.max(0))).any():
                return None
        depth = self._overlaps(variation.size).depth(
            reference.motion, task.placement, lead * 2 // 3
        )
        return task if depth <= self._tolerated + _EXTRA_DEPTH else None

    def _task(self, variation: Variation, approaches: bool) -> Task:
        """Return the episode's task, as yet without its arms' postures."""
        base, rollout = self._clip, self._clip.reference.motion
        placement = placement_of(variation, base.reference)
        motion = moved(resized_motion(base.reference, variation.size), placement)
        deflections = pose_to_local(rollout.hand_poses(), self._plan.drive)
        drive = motion.with_hand_poses(pose_to_world(motion.hand_poses(), deflections))
        frames = base.recorded_frames
        if approaches:
            start = start_poses(variation, rollout, base.rig)
            motion, drive = with_approach(motion, start), with_approach(drive, start)
            frames = np.append(np.full(len(motion) - len(frames), -1), frames)
        reference = replace(resized_objects(base.reference, variation.size), motion=motion)
        clip = replace(base, reference=reference, recorded_frames=frames)
        return Task(variation, clip, drive, None)

    def _overlap_checker(self, size: float) -> "_OverlapChecker":
        return _OverlapChecker(self.robot, resized_objects(self._clip.reference, size))


def _stays(passive: PassiveObjects, motion: Motion, frame: int) -> np.ndarray:
    """Return whether each body stays where it is if it is let go in `frame`, (B,)."""
    settled = passive.release(frame, _SETTLING_STEPS)
    return mppe_between(settled, motion.object_poses()[frame]) < _MAX_SETTLING


class _OverlapChecker:
    """Poses the robot along a motion, to find where it would be inside something."""

    def __init__(self, robot: Rig, reference: Reference) -> None:
        spec = robot.mjspec.copy()
        add_stage(spec, reference.supports, robot.collisions)
        add_objects(spec, reference, robot.collisions, visual_meshes=False)
        self._robot, self._model = robot, spec.compile()
        self._data = mujoco.MjData(self._model)
        self._groups = self._model.geom_contype

    def depth(self, motion: Motion, arms: ArmPlacement | None, clear_steps: int) -> float:
        """Return the deepest overlap in metres. Objects count in the first `clear_steps`."""
        model, data, deepest = self._model, self._data, 0.0
        for frame in range(0, len(motion), _FRAME_STRIDE):
            values = joint_values(motion, frame, arms.postures[frame] if arms else None)
            for joint, value in zip(self._robot.joints, values, strict=True):
                data.joint(joint).qpos = value
            pose_objects(data, motion, frame)
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            groups = np.bitwise_or(*self._groups[data.contact.geom].T)
            counted = groups & (CollisionGroup.HANDS | CollisionGroup.ARMS) != 0
            if frame >= clear_steps:
                counted &= groups & CollisionGroup.OBJECT == 0
            deepest = max(deepest, -data.contact.dist[counted].min(initial=0))
        return deepest
