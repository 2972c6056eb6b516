"""Moves a plan to one episode's objects and start, and repairs it where it then fails.

The plan's own rollout stands in for the recording, since the robot is known to manage that grasp.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.interpolate import make_interp_spline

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
from unilab_chord.hands.clearance import ArmClearance
from unilab_chord.hands.rig import Rig, joint_values
from unilab_chord.planning.forces import initial_trajectory
from unilab_chord.planning.optimizer import TrajectoryOptimizer, Validation
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import EnvConditions, RolloutSimulator
from unilab_chord.planning.timing import find_slowed_steps
from unilab_chord.planning.trajectory import Trajectory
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
from unilab_chord.scene.geometry import (
    blend_poses,
    pose_to_local,
    pose_to_world,
    rotate,
    smoothstep,
    yaw_quat,
)
from unilab_chord.scene.reference import Motion, Reference

_NARROWING = (1.0,) * 12 + (0.7, 0.7, 0.5, 0.5, 0.3, 0.3, 0.15, 0.0)
"""The share of the ranges in each try at a draw. A small table may leave little room."""
_SETTLING_STEPS, _MAX_SETTLING = 8, 0.01
"""An object still rests where it is put if it moves by less than these metres in these steps."""
_BLENDING_STEPS = 10
"""The servos take up the plan's first deflections over this many steps of the approach."""
_FRAME_STRIDE, _EXTRA_DEPTH = 3, 0.004
"""One frame in this many is checked for overlaps, which may be this much deeper than the plan's."""


class Goal(NamedTuple):
    """What the robot is to do in one episode."""

    variation: Variation
    clip: ReferenceClip
    """The motion to follow, with the episode's objects."""
    plan_steps: np.ndarray
    """The plan's fractional step at each step, which is negative during the approach, (T,)."""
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
        self._tolerated = self._overlaps(1.0).depth(rollout, self._arms, 0) + _EXTRA_DEPTH
        self._max_drop = np.inf
        """How far a hand may be lowered for a smaller object, so that its arm stays clear."""
        if plan.arms:
            self._max_drop = max(self._overlaps(1.0).clearance(plan.motion, plan.arms.pos), 0) / 2

    def draw(self, rng: np.random.Generator) -> Goal:
        """Draw an episode that the table and the arms' reach allow."""
        for share in _NARROWING:
            variation = Variation.sample(self._cfg, self._clip.rig, rng).narrowed(share)
            if self._is_allowed(goal := self._goal(variation, self._starts_free)):
                return goal
        # The last draw is placed as recorded, where the plan itself is known to work.
        return self._goal(variation, approaches=False)

    def adapt(self, goal: Goal, seed: int) -> tuple[RolloutSimulator, Validation]:
        """Return the episode's best rollout, and its simulator for the caller to close."""
        variation, clip, plan_steps, placement = goal
        if (steps := find_slowed_steps(clip, placement)) is not None:
            clip, plan_steps = (
                clip.slowed(steps),
                np.interp(steps, range(len(plan_steps)), plan_steps),
            )
            placement = placement and placement.refit(clip, steps)
        clip = replace(clip, cfg=clip.cfg.model_copy(update={"plan_seed": seed}))
        problem, roots = Problem(clip, placement), clip.reference.roots
        conditions = EnvConditions(
            disturbance=np.zeros(1),
            dynamics=np.array([[variation.mass, variation.friction]]),
            shift=np.zeros((1, roots, 3)),
            yaw=np.zeros((1, roots, 1)),
        )
        initial = self._moved_plan(problem, plan_steps, variation.yaw)
        simulator = RolloutSimulator(problem, threads=1)
        optimizer = TrajectoryOptimizer(problem, simulator, initial, lambda share: None)
        return simulator, optimizer.repair(conditions, self._cfg.budget * len(problem.frames))

    def _moved_plan(self, problem: Problem, plan_steps: np.ndarray, yaw: float) -> Trajectory:
        """Return the planner's first trajectory, with the plan's own targets past the approach."""
        plan, rollout = self._plan, self._clip.reference.motion
        steps, share = plan_steps.clip(min=0), smoothstep(plan_steps, -_BLENDING_STEPS, 0)[:, None]
        # Each target keeps its place relative to the palm, and so the force that it exerts.
        deflections = rollout.with_hand_poses(pose_to_local(rollout.hand_poses(), plan.drive))
        drive = pose_to_world(problem.recorded, deflections.at_frames(steps, 1).hand_poses())
        velocity = make_interp_spline(range(len(rollout)), plan.drive_vel, k=1)(steps)
        velocity[..., :3] = rotate(yaw_quat(yaw), velocity[..., :3])
        velocity *= np.gradient(plan_steps)[:, None, None]
        initial, before = initial_trajectory(problem), np.maximum(problem.frames - 1, 0)
        return initial._replace(
            drive=blend_poses(initial.drive, drive, share),
            velocity=np.where(plan_steps[:, None, None] >= 0, velocity, initial.velocity),
            expected=problem.reference.motion.object_poses()[before, : problem.reference.roots],
        )

    def _goal(self, variation: Variation, approaches: bool) -> Goal:
        base, rollout = self._clip, self._clip.reference.motion
        motion = resized_motion(base.reference, variation.size, self._max_drop)
        motion = moved(motion, placement_of(variation, base.reference))
        if approaches:
            motion = with_approach(motion, start_poses(variation, rollout, base.rig))
        plan_steps = np.arange(len(rollout) - len(motion), len(rollout))
        reference = replace(resized_objects(base.reference, variation.size), motion=motion)
        steps = plan_steps.clip(min=0)
        clip = replace(base, reference=reference, recorded_frames=base.recorded_frames[steps])
        return Goal(variation, clip, plan_steps, self._arms and self._arms.refit(clip, steps))

    def _is_allowed(self, goal: Goal) -> bool:
        """Return whether the arms reach, nothing is in their way, and the objects can rest."""
        reference, approach_steps = goal.clip.reference, -int(goal.plan_steps[0])
        if self._arms and goal.placement:
            tolerance = np.maximum(REACH_TOLERANCE, self._arms.errors.max(0))
            if (goal.placement.errors > tolerance).any():
                return False
        overlaps, motion = self._overlaps(goal.variation.size), reference.motion
        if overlaps.depth(motion, goal.placement, approach_steps * 2 // 3) > self._tolerated:
            return False
        passive = PassiveObjects(reference, self._clip.rig.collisions)
        return all(
            _stays(passive, motion, approach_steps + frame)[bodies].all()
            for frame, bodies in self._resting
        )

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
            self._pose(motion, frame, arms.postures[frame] if arms else None)
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            groups = np.bitwise_or(*self._groups[data.contact.geom].T)
            counted = groups & (CollisionGroup.HANDS | CollisionGroup.ARMS) != 0
            if frame >= clear_steps:
                counted &= groups & CollisionGroup.OBJECT == 0
            deepest = max(deepest, -data.contact.dist[counted].min(initial=0))
        return deepest

    def clearance(self, motion: Motion, postures: np.ndarray) -> float:
        """Return the arms' least clearance in metres, with their joints at (T, H, A) `postures`."""
        clearance, distances = ArmClearance(self._model), []
        for frame, posture in enumerate(postures):
            self._pose(motion, frame, posture)
            distances.append(clearance(self._data.qpos))
        return min(distances)

    def _pose(self, motion: Motion, frame: int, arms: np.ndarray | None) -> None:
        for joint, value in zip(self._robot.joints, joint_values(motion, frame, arms), strict=True):
            self._data.joint(joint).qpos = value
        pose_objects(self._data, motion, frame)
