"""Finds where an arm should stand, and the postures in which it follows a recorded wrist."""

from dataclasses import dataclass

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_chord.hands.chains import LEVER
from unilab_chord.hands.mounting import MountedRig
from unilab_chord.physics.surfaces import Surface
from unilab_chord.recordings.selection import Selection
from unilab_chord.reference import Reference, rotations
from unilab_chord.scene import add_stage
from unilab_core import UserError
from unilab_core.spatial import quat_from_rotvec, quat_mul, rotate

IN_REACH = 0.01, 0.1
"""The metres and radians by which a palm may miss its pose."""
_DISTANCES, _BEARINGS = (0.4, 0.55, 0.7), 12
"""Where bases are tried: at shares of the arm's reach from the wrist's path, all around it."""
_STARTS, _STARTS_AT_ONE_BASE, _SHORTLIST = 8, 96, 16
_FRAMES_TRIED, _ITERATIONS_TO_START, _ITERATIONS_TO_FOLLOW = 24, 60, 6
_ORIGIN_BELOW_TABLE = 0.1
"""Metres. A mesh's origin need not lie within it."""
_BASES_APART, _AMPLE_ROOM = 0.4, 0.7
"""Metres between two arms' bases, and radians from a joint's limit past which more is no gain."""


@dataclass(frozen=True)
class Placement:
    bases: np.ndarray
    """Each arm's x, y and z in metres, and its yaw in radians, (H, 4)."""
    postures: np.ndarray
    """(T, H, A)."""
    misses: np.ndarray
    """The metres and radians by which each palm is then off the recorded one, (T, H, 2)."""


def mounted(selection: Selection, bases: np.ndarray) -> MountedRig:
    assert selection.arm
    return MountedRig(selection.rig, selection.arm, bases, selection.cfg.arm_mount)


def place_arms(
    selection: Selection, bases: np.ndarray | None = None, starts: np.ndarray | None = None
) -> Placement:
    """At `bases`, or else at `task.arm_base`, or else wherever they follow the wrists best.

    With `bases`, `starts` may give the postures to start near, (H, A).
    """
    reference, hands = selection.reference, len(selection.rig.sides)
    if bases is None and (given := selection.cfg.arm_base):
        if len(given) != 4 * hands:
            raise UserError(
                f"task.arm_base needs x, y, z and yaw for each of {hands} hand(s), the right one "
                f"first, and has {len(given)} numbers."
            )
        bases = np.reshape(given, (hands, 4))
    rig, chosen = mounted(selection, np.zeros((hands, 4))), np.zeros((0, 4))
    postures, misses = [], []
    for hand in range(hands):
        search = _Search(rig, hand, reference)
        if bases is not None and starts is not None:
            base, start = bases[hand], torch.tensor(starts[hand]).float()
        else:
            base, start = search.best(search.around(chosen) if bases is None else bases[hand, None])
        angles, errors, _ = search.track(base[None], start[None], np.arange(len(reference.motion)))
        chosen = np.vstack([chosen, base])
        postures.append(angles[:, 0].double().numpy())
        misses.append(errors[:, 0].double().numpy())
    return Placement(chosen, np.stack(postures, 1), np.stack(misses, 1))


class _Search:
    """For one hand. The arm stays at the origin, and the wrist's path is moved instead."""

    def __init__(self, rig: MountedRig, hand: int, reference: Reference) -> None:
        self._rig, self._hand, self._reference = rig, hand, reference
        self._chain = rig.chains.only(hand)
        motion = reference.motion
        self._pos, self._quat = motion.wrist_pos[:, hand], motion.wrist_quat[:, hand]
        self._rng = np.random.default_rng(0)

    def around(self, taken: np.ndarray) -> np.ndarray:
        """Bases that face the path, at the height of what the first object starts on, (n, 4)."""
        palms = self._chain.forward(self._postures(256))[0]
        reach = float(torch.linalg.vector_norm(palms[:, :2, 3], dim=1).max())
        bearings = np.repeat(np.linspace(-np.pi, np.pi, _BEARINGS, endpoint=False), len(_DISTANCES))
        away = reach * np.tile(_DISTANCES, _BEARINGS)[:, None]
        places = self._pos[:, :2].mean(0) - away * np.transpose(
            [np.cos(bearings), np.sin(bearings)]
        )
        bases = np.column_stack([places, np.full(len(places), self._table_height()), bearings])
        clear = np.linalg.norm(places[:, None] - taken[:, :2], axis=-1) > _BASES_APART
        return bases[clear.all(1)].round(3) if clear.all(1).any() else bases.round(3)

    def best(self, bases: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """One of the bases, and the posture in which to start there."""
        bases = bases.repeat(_STARTS if len(bases) > 1 else _STARTS_AT_ONE_BASE, 0)
        frames = np.unique(np.linspace(0, len(self._pos) - 1, _FRAMES_TRIED).astype(int))
        angles, misses, nimbleness = self.track(bases, self._postures(len(bases)), frames)
        lower, upper = self._chain.limits
        room = torch.minimum(angles - lower, upper - angles).amin((0, 2)).clamp_max(_AMPLE_ROOM)
        missed = (misses[..., 0] + LEVER * misses[..., 1]).mean(0)
        costs = (300 * missed - room - 10 * nimbleness.amin(0)).numpy()
        shortlist = costs.argsort()[:_SHORTLIST]
        depths = self._depths(bases[shortlist], angles[:, shortlist].numpy())
        chosen = shortlist[(costs[shortlist] + 100 * depths).argmin()]
        return bases[chosen], angles[0, chosen]

    def track(self, bases: np.ndarray, starts: Tensor, frames: np.ndarray) -> tuple[Tensor, ...]:
        """For each frame and base: the angles, the misses, and the least singular value."""
        origin, yaw = torch.tensor(bases).float().split(3, 1)
        back = quat_from_rotvec(-yaw * torch.tensor([0, 0, 1]))
        angles = starts
        results: list[tuple[Tensor, ...]] = []
        for frame in frames:
            pos = rotate(back, torch.tensor(self._pos[frame]).float() - origin)
            quat = quat_mul(back, torch.tensor(self._quat[frame]).float())
            iterations = _ITERATIONS_TO_FOLLOW if results else _ITERATIONS_TO_START
            angles = self._chain.follow(angles, pos, quat, iterations)
            palm, jacobian = self._chain.forward(angles)
            errors = self._chain.errors(palm, pos, quat).unflatten(1, (2, 3))
            jacobian[:, 3:] *= LEVER
            results.append((angles, errors.norm(dim=2), torch.linalg.svdvals(jacobian)[:, -1]))
        return tuple(map(torch.stack, zip(*results, strict=True)))

    def _postures(self, count: int) -> Tensor:
        lower, upper = self._chain.limits.clamp(-np.pi * 1.25, np.pi * 1.25).numpy()
        return torch.tensor(
            lower + (upper - lower) * self._rng.uniform(0.15, 0.85, (count, len(lower)))
        ).float()

    def _table_height(self) -> float:
        height = self._reference.motion.object_pos[0, 0, 2]
        tops = (support.top for support in self._reference.supports)
        return max((top for top in tops if top <= height + _ORIGIN_BELOW_TABLE), default=0.0)

    def _depths(self, bases: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """The mean metres by which the arm is in itself, a support or the ground, for each base."""
        rig, scene = self._rig, self._rig.mjspec.copy()
        add_stage(scene, self._reference.supports, rig.collisions)
        model = scene.compile()
        data, count = mujoco.MjData(model), angles.shape[2]
        joints = [model.joint(name).id for name in rig.arm_joints[self._hand * count :][:count]]
        root = model.body_rootid[model.jnt_bodyid[joints[0]]]
        own_pos, own_quat = model.body_pos[root].copy(), model.body_quat[root].copy()
        is_arm = (model.geom_contype & (Surface.RIGHT_ARM | Surface.LEFT_ARM)) != 0
        ours = is_arm & (model.body_rootid[model.geom_bodyid] == root)
        depths = np.zeros(angles.shape[:2])
        for index, (*pos, yaw) in enumerate(bases):
            turn = np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
            model.body_pos[root] = pos + rotations(turn).apply(own_pos)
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
