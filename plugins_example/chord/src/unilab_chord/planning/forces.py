"""The first trajectory: the recorded motion, with the contact forces that it must have taken.

A recording has positions only, so replaying it squeezes nothing. In each frame, inverse dynamics
gives the wrench that the objects need, a hinge's torque included. Non-negative least squares
shares it among the links that are near them, within friction cones and close to a preload. The
servos then aim as far past the recorded pose as it takes to close the gaps and exert those forces.
Two hands, regrasps and hinges need no case of their own.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.optimize import nnls

from unilab_chord.fitting.solver import SENSED_GAP
from unilab_chord.physics.grip import GRAVITY
from unilab_chord.planning import so3
from unilab_chord.planning.poses import in_palm, ramp, unit, velocities
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import (
    Trajectory,
    deflections,
    feedback_gains,
    nearness,
    servo_targets,
    unmoved,
)
from unilab_chord.scene import STEP_DT

_REACH = 0.025
"""Metres within which a link may be brought to bear on a body."""
_TIP_NEAR, _TIP_FAR, _LINK_NEAR, _LINK_FAR = 0.006, 0.022, 0.003, 0.012
"""Metres of gap up to which a link counts in full, and from which it does not count."""
_HAND_NEAR, _HAND_FAR = 0.006, 0.016
"""The same for a hand as a whole, by its nearest link."""
_PRELOAD, _LINK_PRELOAD, _RESTING_PRELOAD = 4.0, 0.3, 0.15
"""Newtons at a fingertip; then the shares of that at another link, and on a body at rest."""
_CONE = 0.5
"""The share of the friction that the forces may use."""
_BALANCE, _TORQUE_WEIGHT, _HINGE_WEIGHT, _GROUNDED = 3.0, 15.0, 25.0, 0.02
"""What an unbalanced newton costs; a newton-metre, in those; and their share on a support."""
_SLIDING = 10.0
"""Metres per second at which a recorded contact that slides counts for half."""
_SMOOTHING = 1.5
"""Control steps."""
_CLOSING = 1.0
_LEAD = 3
_INERTIA = 1.0
_CONTACT_FIRM = 1.5
_CLOSING_COSTS = 0.5, 0.01, 0.0003
"""Of the wrist's shift, its turn and the fingers, when gaps are closed."""


class _Touches(NamedTuple):
    """The nearest point of each link on each body within reach, in one frame."""

    hand: np.ndarray
    link: np.ndarray
    body: np.ndarray
    pos: np.ndarray
    normal: np.ndarray
    gap: np.ndarray
    jacobian: np.ndarray
    """How that point of the link moves with a step of its hand, (n, 3, 6 + J)."""


class _Efforts(NamedTuple):
    """Laid out as steps, (H, 6 + J), or with the frames first."""

    load: np.ndarray
    squeeze: np.ndarray
    """The part of `load` that would remain if the objects needed no wrench."""
    closing: np.ndarray
    """No effort, but the step that closes the gaps."""
    press: np.ndarray
    """What would push every link within reach against its body."""
    touch: np.ndarray
    """About how many fingertips each hand has on each body, (H, B)."""


def recorded_trajectory(problem: Problem) -> Trajectory:
    poses, frames = problem.free, problem.frames
    sharing = _ForceSharing(problem)
    each = zip(*map(sharing.efforts, frames), strict=True)
    efforts = _Efforts._make(_smooth(np.array(column)) for column in each)
    load, squeeze, press = (
        deflections(problem, values) for values in (efforts.load, efforts.squeeze, efforts.press)
    )
    closing = _CLOSING * efforts.closing
    inertia = deflections(problem, _hand_inertia(problem))
    drive, velocity = servo_targets(problem, poses, load + closing + _INERTIA * inertia)

    touch = _smooth(efforts.touch)
    contact = ramp(touch.sum(-1), 0.3, _CONTACT_FIRM)
    body = (_smooth(touch, 4) + 1e-3 * _smooth(1 / (0.01 + problem.gaps), 3)).argmax(-1)
    root, near = problem.root_of[body], nearness(problem)
    attended = np.eye(problem.reference.roots)[root]
    near = near.max(2, keepdims=True) if problem.reference.hinge else near
    gain, retention = feedback_gains(
        problem, (near * attended).sum(2), contact, sharing.carried[frames[:, None], root]
    )
    anchor = near / np.maximum(near.sum(2, keepdims=True), 1)
    held = problem.path[frames[:, None], body]
    tips = problem.landmarks_of(poses)[:, :, problem.solvers[0].tips]
    return Trajectory(
        poses=poses,
        drive=drive,
        offset=np.zeros_like(load),
        velocity=velocity,
        anchor=anchor * unmoved(problem, sharing.carried)[:, None],
        attended=attended,
        gain=gain,
        retention=retention,
        hinge_motion=in_palm(poses, _hinge_motion(problem)),
        expected=problem.path[np.maximum(frames - 1, 0), : problem.reference.roots],
        body=body,
        contact=contact,
        tips_b=(tips - held[..., None, :3]) @ so3.matrix(held[..., 3:]),
        squeeze=in_palm(poses, squeeze),
        press=(load + closing + press)[..., 6:],
    )


class _ForceSharing:
    """A wrench is each free body's force and its torque about its centre of mass, then a hinge's."""

    def __init__(self, problem: Problem) -> None:
        self._problem, reference = problem, problem.reference
        for solver in problem.solvers:
            solver.sense_within(_REACH)
        self._touches = [self._find_touches(frame) for frame in problem.frames]
        for solver in problem.solvers:
            solver.sense_within(SENSED_GAP)

        self._twists = velocities(problem.path, 1 / STEP_DT)
        self._twists[..., 3:] = so3.apply(problem.path[..., 3:], self._twists[..., 3:])
        speed = np.linalg.norm(self._twists * [1, 1, 1, 0.1, 0.1, 0.1], axis=-1)
        lying = problem.on_a_support
        lying = lying.any(1, keepdims=True) if reference.hinge else lying
        moving = _widened(np.maximum(ramp(speed, 0.008, 0.03), ~lying), round(_LEAD))
        self.carried = moving[:, : reference.roots]
        """From 0 for a free body that lies still to 1 for one in the hands, (T, roots)."""
        self._airborne = _widened(1.0 - lying, round(_LEAD) + 1)[:, : reference.roots]
        self._moving = moving.max(1, keepdims=True).repeat(2, 1) if reference.hinge else moving
        centres = [body.com for body in reference.bodies]
        self._centres = problem.path[..., :3] + so3.apply(problem.path[..., 3:], np.array(centres))
        self._wrenches = self._inverse_dynamics()
        self._weights = self._link_weights()

    def _find_touches(self, frame: int) -> _Touches:
        problem, found = self._problem, []
        for hand, solver in enumerate(problem.solvers):
            solver.place_scene(problem.steady, frame)
            solver.set_pose(problem.free[frame, hand])
            contacts = solver.contacts()
            rows = np.flatnonzero(contacts.body >= 0)
            rows = rows[contacts.gap[rows].argsort()]
            pairs = contacts.link[rows] * len(problem.surfaces) + contacts.body[rows]
            rows = rows[np.unique(pairs, return_index=True)[1]]
            link, normal, gap = contacts.link[rows], contacts.normal[rows], contacts.gap[rows]
            half = normal * gap[:, None] / 2
            on_link, axes = contacts.pos[rows] - half, np.tile(np.eye(3), (len(rows), 1))
            jacobian = solver.jacobian(link.repeat(3), on_link.repeat(3, 0), axes)
            jacobian = jacobian.reshape(len(rows), 3, solver.size)
            ours = np.full(len(rows), hand)
            found.append((ours, link, contacts.body[rows], on_link + 2 * half, normal, gap, jacobian))
        return _Touches._make(map(np.concatenate, zip(*found, strict=True)))

    def _link_weights(self) -> np.ndarray:
        """How much each link is to bear on each body, from 0 to 1, (T, H, links, B)."""
        problem, solver = self._problem, self._problem.solvers[0]
        gaps = np.full((*problem.free.shape[:2], len(solver.moves), len(problem.surfaces)), _REACH)
        sliding = np.zeros_like(gaps)
        speeds = np.gradient(problem.free[..., 7:], STEP_DT, axis=0)
        speeds = np.concatenate([velocities(problem.free, 1 / STEP_DT), speeds], -1)
        for frame, touches in enumerate(self._touches):
            at = frame, touches.hand, touches.link, touches.body
            gaps[at] = touches.gap
            twist, origin = self._twists[frame, touches.body], problem.path[frame, touches.body, :3]
            relative = np.einsum("nxd,nd->nx", touches.jacobian, speeds[frame, touches.hand])
            relative -= twist[:, :3] + np.cross(twist[:, 3:], touches.pos - origin)
            sliding[at] = np.linalg.norm(np.cross(relative, touches.normal), axis=1)
        gaps = _smooth(gaps)
        self._is_tip = np.isin(np.arange(len(solver.moves)), solver.links[solver.tips])
        of_tips, of_links = ramp(gaps, _TIP_NEAR, _TIP_FAR), ramp(gaps, _LINK_NEAR, _LINK_FAR)
        weights = 1 - np.where(self._is_tip[:, None], of_tips, of_links)
        weights *= 1 - ramp(gaps.min((2, 3), keepdims=True), _HAND_NEAR, _HAND_FAR)
        return weights / (1 + (_smooth(sliding) / _SLIDING) ** 2)

    def _inverse_dynamics(self) -> np.ndarray:
        """The wrench that the hands must exert in each frame, (T, 6 × roots + hinges)."""
        problem, reference = self._problem, self._problem.reference
        masses = np.array([[body.mass] for body in reference.bodies])
        forces = masses * (_rate(_smooth(_rate(self._centres))) + np.array([0, 0, GRAVITY]))
        axes = so3.matrix(problem.path[..., 3:])
        inertias = axes @ np.array([body.inertia for body in reference.bodies]) @ axes.swapaxes(2, 3)
        torques = _rate((inertias @ _smooth(self._twists[..., 3:])[..., None])[..., 0])
        if not (hinge := reference.hinge):
            wrenches = np.concatenate([forces, torques], -1) * self._airborne[..., None]
            return wrenches.reshape(len(forces), -1)

        angle = problem.steady.hinge_pos[:, 0]
        speed = _smooth(_rate(angle))
        lid = self._centres[:, 1]
        weight = (problem.hinge_velocities(problem.frames, lid[:, None])[:, 0] * forces[:, 1]).sum(1)
        turning = np.tanh(speed / 0.1)
        # While the hinge is still, its friction holds up some of the lid.
        held = (1 - abs(turning)) * weight.clip(-hinge.friction / 2, hinge.friction / 2)
        of_hinge = weight - held + hinge.friction * turning + hinge.damping * speed
        self._stops = np.stack([angle < hinge.limits[0] + 0.03, angle > hinge.limits[1] - 0.03], 1)
        self._stops &= np.stack([speed < 0.02, speed > -0.02], 1) & hinge.limits.any()
        moment = torques.sum(1) + np.cross(lid - self._centres[:, 0], forces[:, 1])
        of_root = np.hstack([forces.sum(1), moment]) * self._airborne
        return np.column_stack([of_root, of_hinge * self._moving[:, 1]])

    def efforts(self, frame: int) -> _Efforts:
        problem, touches = self._problem, self._touches[frame]
        hands, size = len(problem.solvers), problem.solvers[0].size
        result = _Efforts(*np.zeros((4, hands, size)), np.zeros((hands, len(problem.surfaces))))
        along_normal = np.einsum("nx,nxd->nd", touches.normal, touches.jacobian)
        np.add.at(result.press, touches.hand, along_normal * self._is_tip[touches.link, None])
        weights = self._weights[frame, touches.hand, touches.link, touches.body]
        used = weights > 0.03
        if not used.any():
            return result
        touches = _Touches._make(column[used] for column in touches)
        weights, along_normal, is_tip = weights[used], along_normal[used], self._is_tip[touches.link]
        np.add.at(result.touch, (touches.hand, touches.body), weights * np.where(is_tip, 1, 0.5))

        forces, squeezing = self._share(frame, touches, weights)
        for total, each in ((result.load, forces), (result.squeeze, squeezing)):
            np.add.at(total, touches.hand, np.einsum("nx,nxd->nd", each, touches.jacobian))
        # A link closes its gap as far as it is to bear a force.
        firmness = np.linalg.norm(forces, axis=1).clip(max=1)
        costs = np.diag(np.repeat(_CLOSING_COSTS, [3, 3, size - 6]))
        for hand in np.unique(touches.hand):
            rows = along_normal * (firmness * (touches.hand == hand))[:, None]
            curvature = rows.T @ along_normal + costs
            result.closing[hand] = np.linalg.solve(curvature, rows.T @ touches.gap.clip(0))
        return result

    def _share(self, frame: int, touches: _Touches, weights: np.ndarray) -> list[np.ndarray]:
        """The forces on the bodies, (n, 3): with the wrench that is needed, and with none."""
        problem, reference = self._problem, self._problem.reference
        first = unit(np.cross(touches.normal, [0.3, 0.5, 0.81]))
        second = np.cross(touches.normal, first)
        frictions = np.array([body.friction for body in reference.bodies])[touches.body]
        sideways = np.stack([first, -first, second, -second], 1) * frictions[:, None, None]
        rays = touches.normal[:, None] + _CONE * sideways  # (n, 4, 3)

        roots = problem.root_of[touches.body]
        levers = touches.pos - self._centres[frame, roots]
        wrenches = np.concatenate([rays, np.cross(levers[:, None], rays)], -1)
        grasp = np.einsum("nr,nkw->rwnk", np.eye(reference.roots)[roots], wrenches)
        grasp = grasp.reshape(6 * reference.roots, -1)
        # A support takes up whatever is left over.
        scales = np.outer(self._airborne[frame].clip(_GROUNDED), [1] * 3 + [_TORQUE_WEIGHT] * 3)
        scales, stops = scales.ravel(), np.zeros((len(grasp), 0))
        if reference.hinge:
            moves = problem.hinge_velocities(np.array([frame]), touches.pos[None])[0]
            on_hinge = np.einsum("nkx,nx->nk", rays, moves * (touches.body == 1)[:, None])
            grasp, scales = np.vstack([grasp, on_hinge.ravel()]), np.append(scales, _HINGE_WEIGHT)
            stops = np.outer(np.eye(7)[6], np.array([1, -1])[self._stops[frame]])

        is_tip = self._is_tip[touches.link]
        effort = _RESTING_PRELOAD + (1 - _RESTING_PRELOAD) * self._moving[frame, touches.body]
        preload = _PRELOAD * weights * effort * np.where(is_tip, 1, _LINK_PRELOAD)
        firmness = (np.where(is_tip, 0.7, 1) / np.sqrt(weights)).repeat(4)
        balance = _BALANCE * scales[:, None] * np.hstack([grasp, stops])
        system = np.vstack([balance, firmness[:, None] * np.eye(len(firmness), balance.shape[1])])
        results = []
        for wrench in (self._wrenches[frame], 0):
            wanted = np.concatenate([_BALANCE * scales * wrench, firmness * preload.repeat(4) / 4])
            amounts = nnls(system, wanted, maxiter=100 * len(firmness))[0][: len(firmness)]
            results.append(np.einsum("nk,nkx->nx", amounts.reshape(-1, 4), rays))
        return results


def _hinge_motion(problem: Problem) -> np.ndarray:
    """The steps that turn a hand's points on the lid with it, and leave those on the base be."""
    size = problem.solvers[0].size
    steps = np.zeros((*problem.free.shape[:2], size))
    if not problem.reference.hinge:
        return steps
    to_base, to_lid = np.moveaxis(problem.distances, -1, 0)
    nearest = np.minimum(to_base, to_lid)
    weights = np.exp((nearest.min(2, keepdims=True) - nearest) / 0.01)
    on_lid = ramp(to_base - to_lid, -0.008, 0.008)
    mostly = (weights * on_lid).sum(2, keepdims=True) / weights.sum(2, keepdims=True)
    on_lid = mostly + weights * (on_lid - mostly)
    costs = np.diag(np.repeat([1e-6, 1e-6, 3e-4], [3, 3, size - 6]))
    for hand, solver in enumerate(problem.solvers):
        points = problem.landmarks[:, hand]
        wanted = on_lid[:, hand, :, None] * problem.hinge_velocities(problem.frames, points)
        links, axes = solver.links.repeat(3), np.tile(np.eye(3), (len(solver.links), 1))
        for frame in problem.frames:
            solver.set_pose(problem.recorded[frame, hand])
            rows = solver.jacobian(links, points[frame].repeat(3, 0), axes)
            weighted = rows.T * (weights[frame, hand] + 0.01).repeat(3)
            steps[frame, hand] = np.linalg.solve(
                weighted @ rows + costs, weighted @ wanted[frame].ravel()
            )
    return _smooth(steps)


def _hand_inertia(problem: Problem) -> np.ndarray:
    """The efforts that accelerate the hands themselves, (T, H, 6 + J)."""
    efforts = np.zeros((*problem.free.shape[:2], problem.solvers[0].size))
    solver = problem.solvers[0]
    mass = solver.hand.model.body_subtreemass[solver.links[0]]
    efforts[..., :3] = mass * _rate(_smooth(_rate(problem.free[..., :3])))
    return efforts


def _rate(values: np.ndarray) -> np.ndarray:
    return np.gradient(values, STEP_DT, axis=0)


def _smooth(values: np.ndarray, steps: float | None = None) -> np.ndarray:
    return gaussian_filter1d(values, steps or _SMOOTHING, axis=0, mode="nearest")


def _widened(shares: np.ndarray, steps: int) -> np.ndarray:
    """Shares that rise some `steps` sooner, and fall that much later."""
    return _smooth(maximum_filter1d(shares, 2 * steps + 1, axis=0))
