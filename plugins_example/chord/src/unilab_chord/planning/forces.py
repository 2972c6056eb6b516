"""The initial trajectory: the recorded motion, with the contact forces that it must have taken.

A recording has positions only, so playing it open-loop squeezes nothing. In each frame, inverse
dynamics gives the wrench that the objects need, a hinge's torque included. Non-negative least
squares distributes it among the links that are near them, within friction cones and close to a
preload. The servos then aim as far past the recorded pose as it takes to close the gaps and exert
those forces. Two hands, regrasps and hinges need no case of their own.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.optimize import nnls

from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import Trajectory, servo_deflections, servo_targets
from unilab_chord.retargeting.solver import CONTACT_MARGIN
from unilab_chord.scene.building import STEP_DT
from unilab_chord.scene.geometry import (
    normalize,
    points_to_local,
    pose_velocities,
    quat_to_matrix,
    rotate,
    smoothstep,
    steps_to_local,
)
from unilab_chord.scene.wrenches import GRAVITY

_REACH = 0.025
"""A link within this many metres of a body may be made to press on it."""
_TIP_GAPS, _LINK_GAPS, _HAND_GAPS = (0.006, 0.022), (0.003, 0.012), (0.006, 0.016)
"""A fingertip, another link and a whole hand count fully up to one gap, and not past the other."""
_LINK_PRELOAD, _RESTING_PRELOAD = 0.3, 0.15
"""The preloads of another link and on a body at rest, as fractions of a fingertip's."""
_FRICTION_MARGIN = 0.5
"""The forces may use this fraction of the friction."""
_BALANCE_WEIGHT, _TORQUE_WEIGHT, _HINGE_WEIGHT, _SUPPORTED_WEIGHT = 8.0, 15.0, 25.0, 0.02
"""The cost of an unbalanced newton, and its factors for torque, a hinge and a supported body."""
_CLOSING_COSTS = 0.1, 0.003, 0.0003
"""The costs of the wrist's translation, its rotation and the joints, in closing gaps."""
_SMOOTHING_STEPS, _LEAD_STEPS, _ANCHOR_FADE_STEPS = 1.5, 3, 20


class _Style(NamedTuple):
    """One interpretation of a recording's contacts. The best differs from moment to moment."""

    preload: float
    """The force at a fingertip, in N."""
    sliding: float
    """A link that slides over its body at this many m/s counts for half."""
    clearance: float
    """A link with no force keeps this many metres from a body, so as not to snag."""


_STYLES = _Style(5.0, 0.03, 0.008), _Style(8.0, np.inf, 0.0), _Style(3.5, np.inf, 0.0)
"""The initial trajectory uses the first style, and mutations may borrow from the others."""


class _NearestPoints(NamedTuple):
    """The nearest points between each link and each body within its reach, in one frame."""

    hand: np.ndarray
    link: np.ndarray
    body: np.ndarray
    pos: np.ndarray
    normal: np.ndarray
    gap: np.ndarray
    jacobian: np.ndarray
    """The Jacobian of the link's point with respect to its hand's step, (n, 3, 6 + J)."""


class _Efforts(NamedTuple):
    """The hands' efforts, laid out as steps, (H, 6 + J), or with the frames first."""

    load: np.ndarray
    squeeze: np.ndarray
    """The part of `load` that would remain if the objects needed no wrench."""
    closing: np.ndarray
    """The step that closes the gaps. Unlike the others, it is a displacement."""
    press: np.ndarray
    """The effort that would push every fingertip within reach against its body."""
    touch: np.ndarray
    """Roughly the number of fingertips that each hand has on each body, (H, B)."""


def initial_trajectory(problem: Problem) -> Trajectory:
    poses, frames = problem.feasible, problem.frames
    distribution = _ForceDistribution(problem)
    styles = [distribution.efforts(style) for style in _STYLES]
    steps = [servo_deflections(problem, each.load) + each.closing for each in styles]
    contacts = [smoothstep(each.touch.sum(-1), 0.3, 1.5) for each in styles]
    alternatives = [
        np.dstack([steps_to_local(poses, step - steps[0]), contact - contacts[0]])
        for step, contact in zip(steps[1:], contacts[1:], strict=True)
    ]
    inertia = servo_deflections(problem, _hand_inertia(problem))
    drive, velocity = servo_targets(problem, poses, steps[0] + inertia)

    touch = _smooth(styles[-1].touch, 4) + 1e-3 * _smooth(1 / (0.01 + problem.gaps), 3)
    body = touch.argmax(-1)
    root, near = problem.root_of[body], problem.nearness()
    near_root = np.take_along_axis(near, root[..., None], 2)[..., 0]
    lying = _anchor_weights(problem, distribution.carried)
    held = problem.path[frames[:, None], body]
    tips = problem.landmarks_of(poses)[:, :, problem.solvers[0].tips]
    return Trajectory(
        poses=poses,
        drive=drive,
        offset=np.zeros_like(poses),
        velocity=velocity,
        anchor=near / np.maximum(near.sum(2, keepdims=True), 1) * lying[:, None],
        hinge_motion=steps_to_local(poses, _hinge_motion(problem)),
        expected=problem.path[np.maximum(frames - 1, 0), : problem.reference.roots],
        body=body,
        near=near_root,
        contact=contacts[0],
        carried=distribution.carried[frames[:, None], root],
        tips_b=points_to_local(held, tips),
        squeeze=steps_to_local(poses, servo_deflections(problem, styles[0].squeeze)),
        press=(steps[0] + servo_deflections(problem, styles[0].press))[..., 6:],
        alternatives=np.stack(alternatives, 2),
    )


def _anchor_weights(problem: Problem, carried: np.ndarray) -> np.ndarray:
    """Return 1 while a free body lies where it started, fading once it is carried, (T, roots)."""
    lifted = np.vstack([carried > 0.5, np.ones(carried.shape[1], bool)]).argmax(0)
    lifted = np.where(lifted < len(carried), lifted, np.inf)
    fading = smoothstep(problem.frames[:, None] - lifted, 4, _ANCHOR_FADE_STEPS)
    return (1 - fading) * problem.starts_at_rest * problem.observes_objects


class _ForceDistribution:
    """Distributes the objects' wrenches among the links.

    A wrench has each free body's force and torque at its centre of mass, and then a hinge's torque.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, reference = problem, problem.reference
        for solver in problem.solvers:
            solver.set_contact_margin(_REACH)
        self._points = [self._find_nearest_points(frame) for frame in range(len(problem.frames))]
        for solver in problem.solvers:
            solver.set_contact_margin(CONTACT_MARGIN)

        self._twists = pose_velocities(problem.path, 1 / STEP_DT)
        self._twists[..., 3:] = rotate(problem.path[..., 3:], self._twists[..., 3:])
        speed = np.linalg.norm(self._twists * [1, 1, 1, 0.1, 0.1, 0.1], axis=-1)
        lying = problem.on_support
        if reference.hinge:
            lying = lying.max(1, keepdims=True)
        moving = _dilate(np.maximum(smoothstep(speed, 0.008, 0.03), ~lying), _LEAD_STEPS)
        self.carried = moving[:, : reference.roots]
        """How far each free body is being carried, from 0 at rest to 1, (T, roots)."""
        self._airborne = _dilate(1.0 - lying, _LEAD_STEPS + 1)[:, : reference.roots]
        self._moving = moving.max(1, keepdims=True).repeat(2, 1) if reference.hinge else moving
        centers = [body.com for body in reference.bodies]
        self._centers = problem.path[..., :3] + rotate(problem.path[..., 3:], np.array(centers))
        self._stops = np.zeros((len(problem.frames), 2), bool)
        """Whether a hinge rests on its lower and on its upper limit."""
        self._wrenches = self._inverse_dynamics()
        solver = problem.solvers[0]
        self._is_tip = np.isin(np.arange(len(solver.moves)), solver.links[solver.tips])
        self._closeness, self._sliding = self._link_states()

    def _find_nearest_points(self, frame: int) -> _NearestPoints:
        problem, found = self._problem, []
        for hand, solver in enumerate(problem.solvers):
            solver.set_scene(problem.feasible_motion, frame)
            solver.set_pose(problem.feasible[frame, hand])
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
            found.append(
                (ours, link, contacts.body[rows], on_link + 2 * half, normal, gap, jacobian)
            )
        return _NearestPoints._make(map(np.concatenate, zip(*found, strict=True)))

    def _link_states(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each link's closeness to each body and its sliding speed, (T, H, links, B)."""
        problem, solver = self._problem, self._problem.solvers[0]
        gaps = np.full(
            (*problem.feasible.shape[:2], len(solver.moves), len(problem.surfaces)), _REACH
        )
        sliding = np.zeros_like(gaps)
        speeds = np.gradient(problem.feasible[..., 7:], STEP_DT, axis=0)
        speeds = np.concatenate([pose_velocities(problem.feasible, 1 / STEP_DT), speeds], -1)
        for frame, points in enumerate(self._points):
            at = frame, points.hand, points.link, points.body
            gaps[at] = points.gap
            twist, origin = self._twists[frame, points.body], problem.path[frame, points.body, :3]
            relative = np.einsum("nxd,nd->nx", points.jacobian, speeds[frame, points.hand])
            relative -= twist[:, :3] + np.cross(twist[:, 3:], points.pos - origin)
            sliding[at] = np.linalg.norm(np.cross(relative, points.normal), axis=1)
        gaps = _smooth(gaps)
        far = np.where(
            self._is_tip[:, None], smoothstep(gaps, *_TIP_GAPS), smoothstep(gaps, *_LINK_GAPS)
        )
        hand_far = smoothstep(gaps.min((2, 3), keepdims=True), *_HAND_GAPS)
        return (1 - far) * (1 - hand_far), _smooth(sliding)

    def _inverse_dynamics(self) -> np.ndarray:
        """Return the wrench that the hands must exert, (T, 6 × roots + hinges)."""
        problem, reference = self._problem, self._problem.reference
        masses = np.array([[body.mass] for body in reference.bodies])
        forces = masses * (
            _derivative(_smooth(_derivative(self._centers))) + np.array([0, 0, GRAVITY])
        )
        axes = quat_to_matrix(problem.path[..., 3:])
        inertias_b = np.array([body.inertia for body in reference.bodies])
        inertias = axes @ inertias_b @ axes.swapaxes(2, 3)
        torques = _derivative((inertias @ _smooth(self._twists[..., 3:])[..., None])[..., 0])
        if not (hinge := reference.hinge):
            wrenches = np.concatenate([forces, torques], -1) * self._airborne[..., None]
            return wrenches.reshape(len(forces), -1)

        angle = problem.feasible_motion.hinge_pos[:, 0]
        speed = _smooth(_derivative(angle))
        lid = self._centers[:, 1]
        lid_motion = problem.hinge_velocities(problem.frames, lid[:, None])[:, 0]
        weight = (lid_motion * forces[:, 1]).sum(1)
        turning = np.tanh(speed / 0.1)
        # While the hinge is still, its friction holds up some of the lid.
        held = (1 - abs(turning)) * weight.clip(-hinge.friction / 2, hinge.friction / 2)
        of_hinge = weight - held + hinge.friction * turning + hinge.damping * speed
        self._stops = np.stack([angle < hinge.limits[0] + 0.03, angle > hinge.limits[1] - 0.03], 1)
        self._stops &= np.stack([speed < 0.02, speed > -0.02], 1) & hinge.limits.any()
        moment = torques.sum(1) + np.cross(lid - self._centers[:, 0], forces[:, 1])
        of_root = np.hstack([forces.sum(1), moment]) * self._airborne
        return np.column_stack([of_root, of_hinge * self._moving[:, 1]])

    def efforts(self, style: _Style) -> _Efforts:
        """Return the smoothed efforts of all frames."""
        each = (self._efforts_in(frame, style) for frame in range(len(self._points)))
        return _Efforts._make(_smooth(np.array(column)) for column in zip(*each, strict=True))

    def _efforts_in(self, frame: int, style: _Style) -> _Efforts:
        problem, points = self._problem, self._points[frame]
        hands, size = len(problem.solvers), problem.solvers[0].size
        zeros = *np.zeros((4, hands, size)), np.zeros((hands, len(problem.surfaces)))
        result = _Efforts._make(zeros)
        along_normal = np.einsum("nx,nxd->nd", points.normal, points.jacobian)
        np.add.at(result.press, points.hand, along_normal * self._is_tip[points.link, None])
        at = frame, points.hand, points.link, points.body
        weights = self._closeness[at] / (1 + (self._sliding[at] / style.sliding) ** 2)
        forces, squeezing = np.zeros((2, len(weights), 3))
        if (used := weights > 0.03).any():
            bearing = _NearestPoints._make(column[used] for column in points)
            forces[used], squeezing[used] = self._distribute(frame, bearing, weights[used], style)
        for total, each in ((result.load, forces), (result.squeeze, squeezing)):
            np.add.at(total, points.hand, np.einsum("nx,nxd->nd", each, points.jacobian))
        counts = weights * np.where(self._is_tip[points.link], 1, 0.5)
        np.add.at(result.touch, (points.hand, points.body), counts)

        # A link that bears a newton or more closes its gap, and one that bears none keeps clear.
        bearing_share = np.linalg.norm(forces, axis=1).clip(max=1)
        spare = (1 - bearing_share) * style.clearance
        importance = np.where(points.gap < spare, 1, bearing_share)
        costs = np.diag(np.repeat(_CLOSING_COSTS, [3, 3, size - 6]))
        for hand in np.unique(points.hand):
            rows = along_normal * (importance * (points.hand == hand))[:, None]
            hessian = rows.T @ along_normal + costs
            result.closing[hand] = np.linalg.solve(hessian, rows.T @ (points.gap - spare))
        return result

    def _distribute(
        self, frame: int, points: _NearestPoints, weights: np.ndarray, style: _Style
    ) -> list[np.ndarray]:
        """Return the forces on the bodies, (n, 3), for the required wrench and for none."""
        problem, reference = self._problem, self._problem.reference
        first = normalize(np.cross(points.normal, [0.3, 0.5, 0.81]))
        second = np.cross(points.normal, first)
        frictions = np.array([body.friction for body in reference.bodies])[points.body]
        sideways = np.stack([first, -first, second, -second], 1) * frictions[:, None, None]
        rays = points.normal[:, None] + _FRICTION_MARGIN * sideways  # (n, 4, 3)

        roots = problem.root_of[points.body]
        levers = points.pos - self._centers[frame, roots]
        wrenches = np.concatenate([rays, np.cross(levers[:, None], rays)], -1)
        grasp = np.einsum("nr,nkw->rwnk", np.eye(reference.roots)[roots], wrenches)
        grasp = grasp.reshape(6 * reference.roots, -1)
        # A support takes up whatever is left over.
        scales = np.outer(
            self._airborne[frame].clip(_SUPPORTED_WEIGHT), [1] * 3 + [_TORQUE_WEIGHT] * 3
        )
        scales, stops = scales.ravel(), np.zeros((len(grasp), 0))
        if reference.hinge:
            moves = problem.hinge_velocities(np.array([frame]), points.pos[None])[0]
            on_hinge = np.einsum("nkx,nx->nk", rays, moves * (points.body == 1)[:, None])
            grasp, scales = np.vstack([grasp, on_hinge.ravel()]), np.append(scales, _HINGE_WEIGHT)
            stops = np.outer(np.eye(7)[6], np.array([1, -1])[self._stops[frame]])

        is_tip = self._is_tip[points.link]
        effort = _RESTING_PRELOAD + (1 - _RESTING_PRELOAD) * self._moving[frame, points.body]
        preload = style.preload * weights * effort * np.where(is_tip, 1, _LINK_PRELOAD)
        firmness = (np.where(is_tip, 0.7, 1) / np.sqrt(weights)).repeat(4)
        balance = _BALANCE_WEIGHT * scales[:, None] * np.hstack([grasp, stops])
        system = np.vstack([balance, firmness[:, None] * np.eye(len(firmness), balance.shape[1])])
        results = []
        for wrench in (self._wrenches[frame], 0):
            wanted = np.concatenate(
                [_BALANCE_WEIGHT * scales * wrench, firmness * preload.repeat(4) / 4]
            )
            amounts = nnls(system, wanted, maxiter=100 * len(firmness))[0][: len(firmness)]
            results.append(np.einsum("nk,nkx->nx", amounts.reshape(-1, 4), rays))
        return results


def _hinge_motion(problem: Problem) -> np.ndarray:
    """Return the steps that turn a hand's points on the lid, and keep those on the base still."""
    size = problem.solvers[0].size
    steps = np.zeros((*problem.feasible.shape[:2], size))
    if not problem.reference.hinge:
        return steps
    to_base, to_lid = np.moveaxis(problem.distances, -1, 0)
    nearest = np.minimum(to_base, to_lid)
    weights = np.exp((nearest.min(2, keepdims=True) - nearest) / 0.01)
    on_lid = smoothstep(to_base - to_lid, -0.008, 0.008)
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
    """Return the efforts that accelerate the hands themselves, (T, H, 6 + J)."""
    efforts = np.zeros((*problem.feasible.shape[:2], problem.solvers[0].size))
    solver = problem.solvers[0]
    mass = solver.hand.model.body_subtreemass[solver.links[0]]
    efforts[..., :3] = mass * _derivative(_smooth(_derivative(problem.feasible[..., :3])))
    return efforts


def _derivative(values: np.ndarray) -> np.ndarray:
    return np.gradient(values, STEP_DT, axis=0)


def _smooth(values: np.ndarray, steps: float = _SMOOTHING_STEPS) -> np.ndarray:
    return gaussian_filter1d(values, steps, axis=0, mode="nearest")


def _dilate(shares: np.ndarray, steps: int) -> np.ndarray:
    """Widen (T, ...) pulses by some `steps` on each side, and smooth them."""
    return _smooth(maximum_filter1d(shares, 2 * steps + 1, axis=0))
