"""Finds where each arm should stand, and the postures in which it follows a recorded wrist."""

from dataclasses import dataclass

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_chord.hands.arms import IK_LEVER, ArmRig
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.scene.building import CollisionGroup, add_stage
from unilab_chord.scene.geometry import as_rotation, yaw_quat
from unilab_chord.scene.reference import Reference
from unilab_core import UserError
from unilab_core.spatial import quat_from_rotvec, quat_mul, rotate

REACH_TOLERANCE = 0.01, 0.1
"""A pose is within reach if the palm misses it by at most these metres and radians."""
_DISTANCES, _BEARINGS = (0.4, 0.55, 0.7), 12
"""Bases are tried all around the wrist's path, at these fractions of the arm's reach."""
_STARTS, _STARTS_AT_ONE_BASE, _SHORTLIST = 8, 96, 16
_FRAMES_TRIED, _ITERATIONS_TO_START, _ITERATIONS_TO_FOLLOW = 24, 60, 6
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


def build_arm_rig(clip: ReferenceClip, bases: np.ndarray) -> ArmRig:
    assert clip.arm
    return ArmRig(clip.rig, clip.arm, bases, clip.cfg.arm_mount)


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
    rig, chosen = build_arm_rig(clip, np.zeros((hands, 4))), np.zeros((0, 4))
    postures, all_errors = [], []
    for hand in range(hands):
        search = _BaseSearch(rig, hand, reference)
        if bases is not None and starts is not None:
            base, start = bases[hand], torch.tensor(starts[hand]).float()
        else:
            base, start = search.best(
                search.candidate_bases(chosen) if bases is None else bases[hand, None]
            )
        angles, errors, _ = search.track(base[None], start[None], np.arange(len(reference.motion)))
        chosen = np.vstack([chosen, base])
        postures.append(angles[:, 0].double().numpy())
        all_errors.append(errors[:, 0].double().numpy())
    return ArmPlacement(chosen, np.stack(postures, 1), np.stack(all_errors, 1))


class _BaseSearch:
    """The search for one arm's base. The arm stays at the origin, and the path moves instead."""

    def __init__(self, rig: ArmRig, hand: int, reference: Reference) -> None:
        self._rig, self._hand, self._reference = rig, hand, reference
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

    def best(self, bases: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """Return the best of the bases, and the posture in which to start there."""
        bases = bases.repeat(_STARTS if len(bases) > 1 else _STARTS_AT_ONE_BASE, 0)
        frames = np.unique(np.linspace(0, len(self._pos) - 1, _FRAMES_TRIED).astype(int))
        angles, errors, manipulability = self.track(
            bases, self._sample_postures(len(bases)), frames
        )
        lower, upper = self._kinematics.limits
        limit_margin = (
            torch.minimum(angles - lower, upper - angles)
            .amin((0, 2))
            .clamp_max(_AMPLE_LIMIT_MARGIN)
        )
        mean_error = (errors[..., 0] + IK_LEVER * errors[..., 1]).mean(0)
        costs = (300 * mean_error - limit_margin - 10 * manipulability.amin(0)).numpy()
        shortlist = costs.argsort()[:_SHORTLIST]
        depths = self._penetrations(bases[shortlist], angles[:, shortlist].numpy())
        chosen = shortlist[(costs[shortlist] + 100 * depths).argmin()]
        return bases[chosen], angles[0, chosen]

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

    def _sample_postures(self, count: int) -> Tensor:
        lower, upper = self._kinematics.limits.clamp(-np.pi * 1.25, np.pi * 1.25).numpy()
        return torch.tensor(
            lower + (upper - lower) * self._rng.uniform(0.15, 0.85, (count, len(lower)))
        ).float()

    def _table_height(self) -> float:
        height = self._reference.motion.object_pos[0, 0, 2]
        tops = (support.top for support in self._reference.supports)
        return max((top for top in tops if top <= height + _ORIGIN_BELOW_TABLE), default=0.0)

    def _penetrations(self, bases: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Return each base's mean penetration of the arm into itself or the stage, in metres."""
        rig, scene = self._rig, self._rig.mjspec.copy()
        add_stage(scene, self._reference.supports, rig.collisions)
        model = scene.compile()
        data, count = mujoco.MjData(model), angles.shape[2]
        joints = [model.joint(name).id for name in rig.arm_joints[self._hand * count :][:count]]
        root = model.body_rootid[model.jnt_bodyid[joints[0]]]
        own_pos, own_quat = model.body_pos[root].copy(), model.body_quat[root].copy()
        is_arm = (model.geom_contype & CollisionGroup.ARMS) != 0
        ours = is_arm & (model.body_rootid[model.geom_bodyid] == root)
        depths = np.zeros(angles.shape[:2])
        for index, (*pos, yaw) in enumerate(bases):
            turn = yaw_quat(yaw)
            model.body_pos[root] = pos + as_rotation(turn).apply(own_pos)
            mujoco.mju_mulQuat(model.body_quat[root], turn, own_quat)
            for frame, posture in enumerate(angles[:, index]):
                data.qpos[model.jnt_qposadr[joints]] = posture
                mujoco.mj_kinematics(model, data)
                mujoco.mj_collision(model, data)
                geoms = data.contact.geom
                trees = model.body_rootid[model.geom_bodyid[geoms]]
                counted = ours[geoms].any(1) & np.isin(trees, [0, root]).all(1)
                depths[frame, index] = -data.contact.dist[counted].min(initial=0)
        return depths.mean(0)
