"""The forces that a candidate's hands exert. An effort is laid out as `HandSolver`'s steps are."""

from collections.abc import Sequence

import numpy as np

from unilab_chord.physics.grip import GRAVITY, squeezing_forces
from unilab_chord.planning import turns
from unilab_chord.planning.candidates import Candidate
from unilab_chord.planning.phases import Phases
from unilab_chord.planning.problem import Problem

_LEAST_FORCE, _MOST_FORCE = 1.5, 90.0
"""Newtons."""
_MOST_WEIGHTS = 8.0


def squeezes(problem: Problem, candidate: Candidate, phases: Sequence[Phases]) -> np.ndarray:
    """Efforts that cancel each other on each body, shared by the hands on it, (T, H, 6 + J)."""
    holds, grasps = problem.holds, candidate.grasps
    efforts = np.zeros((*problem.free.shape[:2], problem.solvers[0].size))
    for index, body in enumerate(problem.reference.bodies):
        ours = [i for i, hold in enumerate(holds) if hold.body == index and len(grasps[i].links)]
        if not ours:
            continue
        pressing = np.transpose([phases[i].squeezed > 0 for i in ours])
        for pattern in np.unique(pressing[pressing.any(1)], axis=0):
            frames, together = (pressing == pattern).all(1), np.compress(pattern, ours)
            points = np.concatenate([grasps[i].points for i in together])
            normals = np.concatenate([grasps[i].normals for i in together])
            forces = squeezing_forces(points - body.com, normals, body.radius)
            pressures = [
                candidate.manners[i].squeeze
                * (min(candidate.needed[i], _MOST_WEIGHTS) * body.mass * GRAVITY + _LEAST_FORCE)
                for i in together
            ]
            forces *= min(np.mean(pressures), _MOST_FORCE)
            strength = np.min([phases[i].squeezed[frames] for i in together], 0)
            shares = np.split(forces, np.cumsum([len(grasps[i].links) for i in together])[:-1])
            wanted = {
                i: np.einsum("cx,cxd->d", share, grasps[i].efforts)
                for i, share in zip(together, shares, strict=True)
            }
            # A motor at its limit would unbalance the forces, so all of them give way together.
            strains = (problem.rig.motors[holds[i].hand].strain(wanted[i][6:]) for i in wanted)
            strength /= max(1, *strains)
            for i in together:
                effort = np.outer(strength, wanted[i])
                effort[:, :3] = turns.apply(problem.path[frames, index, 3:], effort[:, :3])
                efforts[frames, holds[i].hand] += effort
    return efforts


def loads(problem: Problem, phases: Sequence[Phases]) -> np.ndarray:
    """The wrists' efforts that carry the free bodies' weights, (T, H, 6 + J)."""
    efforts = np.zeros((*problem.free.shape[:2], problem.solvers[0].size))
    each = list(zip(problem.holds, phases, strict=True))
    for hold, phase in each:
        if hold.body < problem.reference.roots:
            carriers = sum(other.carrying for same, other in each if same.body == hold.body)
            weight = problem.reference.bodies[hold.body].mass * GRAVITY
            efforts[:, hold.hand, 2] += weight * phase.carrying / np.maximum(carriers, 1)
    return efforts
