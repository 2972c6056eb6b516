"""Masses and inertias as MuJoCo's compiler settles them, and repairs for those that it refuses."""

from dataclasses import dataclass

import numpy as np

from unilab_core import UserError
from unilab_core.errors import notify

_INSIDE_THE_BOUND = 1 - 1e-6


@dataclass(frozen=True)
class InertiaRules:
    """The attributes of a URDF's `<mujoco><compiler>` that act on each link."""

    boundmass: float = 0.0
    boundinertia: float = 0.0
    balanceinertia: bool = False

    def applied(self, name: str, mass: float, inertia: np.ndarray) -> tuple[float, np.ndarray]:
        """The mass in kg, and the (3, 3) inertia in kg·m² in the frame that it was given in."""
        stated, axes = np.linalg.eigh(inertia)
        mass, moments = max(mass, self.boundmass), np.maximum(stated, self.boundinertia)
        if mass <= 0 or moments[0] <= 0:
            raise UserError(f"{name}: the mass and the principal inertias must be positive.")
        if moments[2] > moments[0] + moments[1]:
            if self.balanceinertia:
                moments[:] = moments.mean()
            else:
                moments[2] = (moments[0] + moments[1]) * _INSIDE_THE_BOUND
                notify(
                    f"{name}: no body has a principal inertia above the sum of the other "
                    f"two, so {stated[2]:.4g} kg·m² is lowered to {moments[2]:.4g}."
                )
        return mass, inertia if (moments == stated).all() else axes * moments @ axes.T
