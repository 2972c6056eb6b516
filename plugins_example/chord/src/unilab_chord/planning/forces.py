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
    nearness,
    servo_targets,
    unmoved,
)
from unilab_chord.scene import STEP_DT

_REACH = 0.025
"""Metres within which a link may be brought to bear on a body."""
_TIP_GAPS, _LINK_GAPS, _HAND_GAPS = (0.006, 0.022), (0.003, 0.012), (0.006, 0.016)
"""Metres up to which a fingertip, another link or a whole hand counts in full, and at all."""
_LINK_PRELOAD, _RESTING_PRELOAD = 0.3, 0.15
"""Shares of a fingertip's preload: at another link, and on a body at rest."""
_CONE = 0.5
"""The share of the friction that the forces may use."""
_BALANCE, _TORQUE_WEIGHT, _HINGE_WEIGHT, _GROUNDED = 8.0, 15.0, 25.0, 0.02
"""What an unbalanced newton costs; a newton-metre, in those; and their share on a support."""
_CLOSING_COSTS = 0.1, 0.003, 0.0003
"""Of the wrist's shift, its turn and the fingers, when gaps are closed."""
_SMOOTHING_STEPS, _LEAD_STEPS = 1.5, 3


class _Style(NamedTuple):
    """One reading of a recording's contacts. Which is right differs from moment to moment."""

    preload: float
    """Newtons at a fingertip."""
    sliding: float
    """Metres per second at which a link that slides over its body counts for half."""
    clearance: float
    """Metres that a link with no force keeps from a body, lest it snag."""


_STYLES = _Style(5.0, 0.03, 0.008), _Style(8.0, np.inf, 0.0), _Style(3.5, np.inf, 0.0)
"""The first is played, and sampling may borrow from the others."""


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
    styles = [sharing.efforts(style) for style in _STYLES]
    steps = [deflections(problem, each.load) + each.closing for each in styles]
    contacts = [ramp(each.touch.sum(-1), 0.3, 1.5) for each in styles]
    alternatives = [
        np.dstack([in_palm(poses, step - steps[0]), contact - contacts[0]])
        for step, contact in zip(steps[1:], contacts[1:], strict=True)
    ]
    inertia = deflections(problem, _hand_inertia(problem))
    drive, velocity = servo_targets(problem, poses, steps[0] + inertia)

    touch = _smooth(styles[-1].touch, 4) + 1e-3 * _smooth(1 / (0.01 + problem.gaps), 3)
    body = touch.argmax(-1)
    root, near = problem.root_of[body], nearness(problem)
    near_root = np.take_along_axis(near, root[..., None], 2)[..., 0]
    lying = unmoved(problem, sharing.carried)
    held = problem.path[frames[:, None], body]
    tips = problem.landmarks_of(poses)[:, :, problem.solvers[0].tips]
    return Trajectory(
        poses=poses,
        drive=drive,
        offset=np.zeros_like(poses),
        velocity=velocity,
        anchor=near / np.maximum(near.sum(2, keepdims=True), 1) * lying[:, None],
        hinge_motion=in_palm(poses, _hinge_motion(problem)),
        expected=problem.path[np.maximum(frames - 1, 0), : problem.reference.roots],
        body=body,
        near=near_root,
        contact=contacts[0],
        carried=sharing.carried[frames[:, None], root],
        tips_b=(tips - held[..., None, :3]) @ so3.matrix(held[..., 3:]),
        squeeze=in_palm(poses, deflections(problem, styles[0].squeeze)),
        press=(steps[0] + deflections(problem, styles[0].press))[..., 6:],
        alternatives=np.stack(alternatives, 2),
    )


class _ForceSharing:
    """A wrench is each free body's force and torque, at its centre of mass, then a hinge's."""

    def __init__(self, problem: Problem) -> None:
        self._problem, reference = problem, problem.reference
        for solver in problem.solvers:
            solver.sense_within(_REACH)
        self._touches = [self._find_touches(frame) for frame in range(len(problem.frames))]
        for solver in problem.solvers:
            solver.sense_within(SENSED_GAP)

        self._twists = velocities(problem.path, 1 / STEP_DT)
        self._twists[..., 3:] = so3.apply(problem.path[..., 3:], self._twists[..., 3:])
        speed = np.linalg.norm(self._twists * [1, 1, 1, 0.1, 0.1, 0.1], axis=-1)
        lying = problem.on_a_support
        if reference.hinge:
            lying = lying.max(1, keepdims=True)
        moving = _widened(np.maximum(ramp(speed, 0.008, 0.03), ~lying), _LEAD_STEPS)
        self.carried = moving[:, : reference.roots]
        """From 0 for a free body that lies still to 1 for one in the hands, (T, roots)."""
        self._airborne = _widened(1.0 - lying, _LEAD_STEPS + 1)[:, : reference.roots]
        self._moving = moving.max(1, keepdims=True).repeat(2, 1) if reference.hinge else moving
        centres = [body.com for body in reference.bodies]
        self._centres = problem.path[..., :3] + so3.apply(problem.path[..., 3:], np.array(centres))
        self._stops = np.zeros((len(problem.frames), 2), bool)
        """Whether a hinge rests on its lower and on its upper limit."""
        self._wrenches = self._inverse_dynamics()
        solver = problem.solvers[0]
        self._is_tip = np.isin(np.arange(len(solver.moves)), solver.links[solver.tips])
        self._closeness, self._sliding = self._link_states()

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
            found.append(
                (ours, link, contacts.body[rows], on_link + 2 * half, normal, gap, jacobian)
            )
        return _Touches._make(map(np.concatenate, zip(*found, strict=True)))

    def _link_states(self) -> tuple[np.ndarray, np.ndarray]:
        """How close each link is to each body, 0 to 1, and its m/s over it, (T, H, links, B)."""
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
        far = np.where(self._is_tip[:, None], ramp(gaps, *_TIP_GAPS), ramp(gaps, *_LINK_GAPS))
        hand_far = ramp(gaps.min((2, 3), keepdims=True), *_HAND_GAPS)
        return (1 - far) * (1 - hand_far), _smooth(sliding)

    def _inverse_dynamics(self) -> np.ndarray:
        """The wrench that the hands must exert in each frame, (T, 6 × roots + hinges)."""
        problem, reference = self._problem, self._problem.reference
        masses = np.array([[body.mass] for body in reference.bodies])
        forces = masses * (_rate(_smooth(_rate(self._centres))) + np.array([0, 0, GRAVITY]))
        axes = so3.matrix(problem.path[..., 3:])
        inertias_b = np.array([body.inertia for body in reference.bodies])
        inertias = axes @ inertias_b @ axes.swapaxes(2, 3)
        torques = _rate((inertias @ _smooth(self._twists[..., 3:])[..., None])[..., 0])
        if not (hinge := reference.hinge):
            wrenches = np.concatenate([forces, torques], -1) * self._airborne[..., None]
            return wrenches.reshape(len(forces), -1)

        angle = problem.steady.hinge_pos[:, 0]
        speed = _smooth(_rate(angle))
        lid = self._centres[:, 1]
        weight = (problem.hinge_velocities(problem.frames, lid[:, None])[:, 0] * forces[:, 1]).sum(
            1
        )
        turning = np.tanh(speed / 0.1)
        # While the hinge is still, its friction holds up some of the lid.
        held = (1 - abs(turning)) * weight.clip(-hinge.friction / 2, hinge.friction / 2)
        of_hinge = weight - held + hinge.friction * turning + hinge.damping * speed
        self._stops = np.stack([angle < hinge.limits[0] + 0.03, angle > hinge.limits[1] - 0.03], 1)
        self._stops &= np.stack([speed < 0.02, speed > -0.02], 1) & hinge.limits.any()
        moment = torques.sum(1) + np.cross(lid - self._centres[:, 0], forces[:, 1])
        of_root = np.hstack([forces.sum(1), moment]) * self._airborne
        return np.column_stack([of_root, of_hinge * self._moving[:, 1]])

    def efforts(self, style: _Style) -> _Efforts:
        """Those of all frames, smoothed."""
        each = (self._efforts_in(frame, style) for frame in range(len(self._touches)))
        return _Efforts._make(_smooth(np.array(column)) for column in zip(*each, strict=True))

    def _efforts_in(self, frame: int, style: _Style) -> _Efforts:
        problem, touches = self._problem, self._touches[frame]
        hands, size = len(problem.solvers), problem.solvers[0].size
        zeros = *np.zeros((4, hands, size)), np.zeros((hands, len(problem.surfaces)))
        result = _Efforts._make(zeros)
        along_normal = np.einsum("nx,nxd->nd", touches.normal, touches.jacobian)
        np.add.at(result.press, touches.hand, along_normal * self._is_tip[touches.link, None])
        at = frame, touches.hand, touches.link, touches.body
        weights = self._closeness[at] / (1 + (self._sliding[at] / style.sliding) ** 2)
        forces, squeezing = np.zeros((2, len(weights), 3))
        if (used := weights > 0.03).any():
            bearing = _Touches._make(column[used] for column in touches)
            forces[used], squeezing[used] = self._share(frame, bearing, weights[used], style)
        for total, each in ((result.load, forces), (result.squeeze, squeezing)):
            np.add.at(total, touches.hand, np.einsum("nx,nxd->nd", each, touches.jacobian))
        counts = weights * np.where(self._is_tip[touches.link], 1, 0.5)
        np.add.at(result.touch, (touches.hand, touches.body), counts)

        # A link that bears a newton or more closes its gap, and one that bears none keeps clear.
        bearing_share = np.linalg.norm(forces, axis=1).clip(max=1)
        spare = (1 - bearing_share) * style.clearance
        importance = np.where(touches.gap < spare, 1, bearing_share)
        costs = np.diag(np.repeat(_CLOSING_COSTS, [3, 3, size - 6]))
        for hand in np.unique(touches.hand):
            rows = along_normal * (importance * (touches.hand == hand))[:, None]
            curvature = rows.T @ along_normal + costs
            result.closing[hand] = np.linalg.solve(curvature, rows.T @ (touches.gap - spare))
        return result

    def _share(
        self, frame: int, touches: _Touches, weights: np.ndarray, style: _Style
    ) -> list[np.ndarray]:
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
        preload = style.preload * weights * effort * np.where(is_tip, 1, _LINK_PRELOAD)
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


def _smooth(values: np.ndarray, steps: float = _SMOOTHING_STEPS) -> np.ndarray:
    return gaussian_filter1d(values, steps, axis=0, mode="nearest")


def _widened(shares: np.ndarray, steps: int) -> np.ndarray:
    """Shares that rise some `steps` sooner, and fall that much later."""
    return _smooth(maximum_filter1d(shares, 2 * steps + 1, axis=0))
