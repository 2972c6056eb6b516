"""Finds where each arm should stand, and the postures in which it follows a recorded wrist."""

from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from scipy.spatial import KDTree
from torch import Tensor

from unilab_chord.hands.arms import IK_LEVER, ArmModel, ArmRig
from unilab_chord.hands.clearance import ArmClearance
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.scene.building import CollisionGroup, add_objects, add_stage, pose_objects
from unilab_chord.scene.geometry import as_rotation, pose_to_world, yaw_quat
from unilab_chord.scene.reference import Reference
from unilab_core import UserError
from unilab_core.spatial import quat_from_rotvec, quat_mul, rotate

REACH_TOLERANCE = 0.01, 0.1
"""A pose is within reach if the palm misses it by at most these metres and radians."""
_DISTANCES, _BEARINGS = (0.4, 0.55, 0.7), 12
"""Bases are tried all around the wrist's path, at these fractions of the arm's reach."""
_STARTS, _STARTS_AT_ONE_BASE, _SHORTLIST = 8, 96, 16
_FRAMES_TRIED, _ITERATIONS_TO_START, _ITERATIONS_TO_FOLLOW = 24, 60, 6
_ITERATIONS_TO_REFIT = 30
_AMPLE_CLEARANCE, _FIRST_ARM_TRIES = 0.04, 6
"""Two arms should keep these metres apart, for which the first may try this many places."""
_BASE_RADIUS = 0.12
"""An arm's base and first link are taken to be this many metres in radius."""
_TOLERATED_COST = 1.0
"""This is as much as a mean error of 3 mm at the palm."""
_ORIGIN_BELOW_TABLE = 0.1
"""An object's origin may lie this many metres below its table, outside its mesh."""
_MIN_BASE_SPACING, _AMPLE_LIMIT_MARGIN = 0.4, 0.7
"""The metres between two bases, and the radians from a joint's limit that are enough."""


@dataclass(frozen=True)
class ArmPlacement:
    """Where the arms stand, and how they follow the recorded wrists from there."""

    bases: np.ndarray
    """Each arm's x, y and z in metres, and its yaw in radians, (H, 4)."""
    postures: np.ndarray
    """The arms' joint angles, (T, H, A)."""
    errors: np.ndarray
    """Each palm's error from the recorded pose, in metres and in radians, (T, H, 2)."""

    def refit(self, clip: ReferenceClip, steps: np.ndarray) -> "ArmPlacement":
        """Return how the same arms follow a similar clip, whose frames are like these `steps`.

        All the frames are solved at once, each from the posture that the arm had at its step.
        """
        kinematics, motion = build_arm_rig(clip, self.bases).kinematics, clip.reference.motion
        seeds = make_interp_spline(np.arange(len(self.postures)), self.postures, k=1)(steps)
        angles, pos, quat = (
            torch.tensor(values).float() for values in (seeds, motion.wrist_pos, motion.wrist_quat)
        )
        angles = kinematics.solve_ik(angles, pos, quat, _ITERATIONS_TO_REFIT)
        errors = kinematics.pose_error(kinematics.forward(angles)[0], pos, quat)
        sizes = errors.unflatten(-1, (2, 3)).norm(dim=-1)
        return ArmPlacement(self.bases, angles.double().numpy(), sizes.double().numpy())


def build_arm_rig(clip: ReferenceClip, bases: np.ndarray) -> ArmRig:
    assert clip.arm
    return _arm_rig(clip.rig, clip.arm, tuple(map(tuple, bases)), clip.cfg.arm_mount)


@lru_cache(maxsize=4)
def _arm_rig(
    floating: Rig,
    arm: ArmModel,
    bases: tuple[tuple[float, ...], ...],
    mount: tuple[float, ...] | None,
) -> ArmRig:
    """Build a rig once for all who ask for it, since that compiles its model several times."""
    return ArmRig(floating, arm, np.array(bases), mount)


def place_arms(
    clip: ReferenceClip, bases: np.ndarray | None = None, starts: np.ndarray | None = None
) -> ArmPlacement:
    """Place the arms at `bases`, or else at `task.arm_base`, or else where they follow best.

    With `bases`, `starts` may give the postures to start near, (H, A).
    """
    reference, hands = clip.reference, len(clip.rig.sides)
    if bases is None and (given := clip.cfg.arm_base):
        if len(given) != 4 * hands:
            raise UserError(
                f"task.arm_base needs x, y, z and yaw for each of {hands} hand(s), the right one "
                f"first, and has {len(given)} numbers."
            )
        bases = np.reshape(given, (hands, 4))
    rig = build_arm_rig(clip, np.zeros((hands, 4)))
    searches = [_BaseSearch(rig, hand, reference) for hand in range(hands)]
    if bases is not None and starts is not None:
        chosen = [_Candidate(base, start[None]) for base, start in zip(bases, starts, strict=True)]
    else:
        chosen = _choose(searches, bases, _Workcell(rig, reference))
    postures, all_errors, frames = [], [], np.arange(len(reference.motion))
    for search, (base, posture, _) in zip(searches, chosen, strict=True):
        angles, errors, _ = search.track(base[None], torch.tensor(posture[:1]).float(), frames)
        postures.append(angles[:, 0].double().numpy())
        all_errors.append(errors[:, 0].double().numpy())
    found = np.array([each.base for each in chosen], float)
    return ArmPlacement(found, np.stack(postures, 1), np.stack(all_errors, 1))


class _Candidate(NamedTuple):
    base: np.ndarray
    postures: np.ndarray
    """The arm's angles in each of the frames that are tried, (frames, A)."""
    cost: float = 0.0


def _choose(
    searches: list["_BaseSearch"], bases: np.ndarray | None, cell: "_Workcell"
) -> list[_Candidate]:
    """Return a candidate for each arm: the best one, or the best two that keep clear."""

    def ranked(hand: int, taken: np.ndarray) -> list[_Candidate]:
        search = searches[hand]
        return search.rank(search.candidate_bases(taken) if bases is None else bases[[hand]], cell)

    firsts = ranked(0, np.zeros((0, 4)))
    if len(searches) == 1:
        return firsts[:1]
    tried = []
    for first in firsts[:_FIRST_ARM_TRIES]:
        seconds = ranked(1, first.base[None])
        for second in seconds:
            shortfall = max(_AMPLE_CLEARANCE - cell.clearance([first, second]), 0)
            cost = first.cost + second.cost + 30 * shortfall
            # Clearance must not be bought with an arm that no longer reaches.
            if not shortfall and cost < firsts[0].cost + seconds[0].cost + _TOLERATED_COST:
                return [first, second]
            tried.append((cost, [first, second]))
    return min(tried, key=lambda pair: pair[0])[1]


class _BaseSearch:
    """The search for one arm's base. The arm stays at the origin, and the path moves instead."""

    def __init__(self, rig: ArmRig, hand: int, reference: Reference) -> None:
        self._hand, self._reference = hand, reference
        self._kinematics = rig.kinematics.for_hand(hand)
        motion = reference.motion
        self._pos, self._quat = motion.wrist_pos[:, hand], motion.wrist_quat[:, hand]
        self._rng = np.random.default_rng(0)

    def candidate_bases(self, taken: np.ndarray) -> np.ndarray:
        """Return bases that face the path, level with the first object's support, (n, 4)."""
        palms = self._kinematics.forward(self._sample_postures(256))[0]
        reach = float(torch.linalg.vector_norm(palms[:, :2, 3], dim=1).max())
        bearings = np.repeat(np.linspace(-np.pi, np.pi, _BEARINGS, endpoint=False), len(_DISTANCES))
        away = reach * np.tile(_DISTANCES, _BEARINGS)[:, None]
        directions = np.transpose([np.cos(bearings), np.sin(bearings)])
        places = self._pos[:, :2].mean(0) - away * directions
        bases = np.column_stack([places, np.full(len(places), self._table_height()), bearings])
        clear = np.linalg.norm(places[:, None] - taken[:, :2], axis=-1) > _MIN_BASE_SPACING
        return bases[clear.all(1)].round(3) if clear.all(1).any() else bases.round(3)

    def rank(self, bases: np.ndarray, cell: "_Workcell") -> list[_Candidate]:
        """Return the better of the bases and of the postures there, the best first."""
        bases = bases.repeat(_STARTS if len(bases) > 1 else _STARTS_AT_ONE_BASE, 0)
        starts = self._sample_postures(len(bases))
        angles, errors, manipulability = self.track(bases, starts, cell.frames)
        lower, upper = self._kinematics.limits
        limit_margin = (
            torch.minimum(angles - lower, upper - angles)
            .amin((0, 2))
            .clamp_max(_AMPLE_LIMIT_MARGIN)
        )
        mean_error = (errors[..., 0] + IK_LEVER * errors[..., 1]).mean(0)
        costs = (300 * mean_error - limit_margin - 10 * manipulability.amin(0)).numpy()
        costs += 100 * self._is_in_the_way(bases)
        shortlist = []
        for index in costs.argsort()[:_SHORTLIST]:
            candidate = _Candidate(bases[index], angles[:, index].numpy())
            depth = cell.penetration(self._hand, candidate)
            shortlist.append(candidate._replace(cost=costs[index] + 100 * depth))
        return sorted(shortlist, key=attrgetter("cost"))

    def track(self, bases: np.ndarray, starts: Tensor, frames: np.ndarray) -> tuple[Tensor, ...]:
        """Return the angles, the errors and the least singular value for each frame and base."""
        origin, yaw = torch.tensor(bases).float().split(3, 1)
        back = quat_from_rotvec(-yaw * torch.tensor([0, 0, 1]))
        angles = starts
        results: list[tuple[Tensor, ...]] = []
        for frame in frames:
            pos = rotate(back, torch.tensor(self._pos[frame]).float() - origin)
            quat = quat_mul(back, torch.tensor(self._quat[frame]).float())
            iterations = _ITERATIONS_TO_FOLLOW if results else _ITERATIONS_TO_START
            angles = self._kinematics.solve_ik(angles, pos, quat, iterations)
            palm, jacobian = self._kinematics.forward(angles)
            errors = self._kinematics.pose_error(palm, pos, quat).unflatten(1, (2, 3))
            jacobian[:, 3:] *= IK_LEVER
            results.append((angles, errors.norm(dim=2), torch.linalg.svdvals(jacobian)[:, -1]))
        return tuple(map(torch.stack, zip(*results, strict=True)))

    def _is_in_the_way(self, bases: np.ndarray) -> np.ndarray:
        """Return whether an object passes over each of the (n, 4) bases, (n,)."""
        motion, in_the_way = self._reference.motion, np.zeros(len(bases), bool)
        for index, body in enumerate(self._reference.bodies):
            lever = as_rotation(motion.object_quat[:, index]).apply(body.com)
            distances = KDTree((motion.object_pos[:, index] + lever)[:, :2]).query(bases[:, :2])[0]
            in_the_way |= distances < body.radius + _BASE_RADIUS
        return in_the_way

    def _sample_postures(self, count: int) -> Tensor:
        lower, upper = self._kinematics.limits.clamp(-np.pi * 1.25, np.pi * 1.25).numpy()
        return torch.tensor(
            lower + (upper - lower) * self._rng.uniform(0.15, 0.85, (count, len(lower)))
        ).float()

    def _table_height(self) -> float:
        height = self._reference.motion.object_pos[0, 0, 2]
        tops = (support.top for support in self._reference.supports)
        return max((top for top in tops if top <= height + _ORIGIN_BELOW_TABLE), default=0.0)


class _Workcell:
    """The arms among the supports and the objects, to be posed at any bases."""

    def __init__(self, rig: ArmRig, reference: Reference) -> None:
        scene = rig.mjspec.copy()
        add_stage(scene, reference.supports, rig.collisions)
        add_objects(scene, reference, rig.collisions, visual_meshes=False)
        self._model = model = scene.compile()
        self._data, self._motion, hands = mujoco.MjData(model), reference.motion, len(rig.sides)
        self.frames = np.unique(np.linspace(0, len(self._motion) - 1, _FRAMES_TRIED).astype(int))
        """The frames in which candidates are tried."""
        joints = np.reshape([model.joint(name).id for name in rig.arm_joints], (hands, -1))
        self._arms = model.jnt_qposadr[joints]
        self._roots = model.body_rootid[model.jnt_bodyid[joints[:, 0]]]
        self._fingers = [model.joint(name).qposadr[0] for name in rig.fingers]
        self._own_poses = np.hstack([model.body_pos, model.body_quat])[self._roots]
        self._clearance = ArmClearance(model, for_placing=True)

    def penetration(self, hand: int, candidate: _Candidate) -> float:
        """Return one arm's mean penetration into itself or the stage, in metres."""
        model, data, depths = self._model, self._data, []
        self._stand(hand, candidate.base)
        trees, root = model.body_rootid[model.geom_bodyid], self._roots[hand]
        ours = (model.geom_contype & CollisionGroup.ARMS != 0) & (trees == root)
        mujoco.mj_resetData(model, data)
        for posture in candidate.postures:
            data.qpos[self._arms[hand]] = posture
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            geoms = data.contact.geom
            counted = ours[geoms].any(1) & np.isin(trees[geoms], [0, root]).all(1)
            depths.append(-data.contact.dist[counted].min(initial=0))
        return float(np.mean(depths))

    def clearance(self, candidates: list[_Candidate]) -> float:
        """Return the arms' least distance from each other and from the objects, in metres."""
        for hand, candidate in enumerate(candidates):
            self._stand(hand, candidate.base)
        data, distances = self._data, []
        for index, frame in enumerate(self.frames):
            data.qpos[self._arms] = [candidate.postures[index] for candidate in candidates]
            data.qpos[self._fingers] = self._motion.finger_pos[frame].ravel()
            pose_objects(data, self._motion, frame)
            distances.append(self._clearance(data.qpos))
        return min(distances)

    def _stand(self, hand: int, base: np.ndarray) -> None:
        pose = pose_to_world(np.append(base[:3], yaw_quat(base[3])), self._own_poses[hand])
        root = self._roots[hand]
        self._model.body_pos[root], self._model.body_quat[root] = pose[:3], pose[3:]
