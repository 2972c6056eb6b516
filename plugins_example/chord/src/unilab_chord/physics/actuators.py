"""What a model's own actuators can exert."""

from collections.abc import Iterable

import mujoco
import numpy as np

_UNLIMITED = np.array([-np.inf, np.inf])


def effort_range(
    model: mujoco.MjModel, actuators: Iterable[int], joint: int | None = None
) -> np.ndarray:
    """The least and the most that `actuators` exert together, past their gears and on `joint`.

    An end is infinite where the model sets no limit. With no actuators it is the joint's own.
    """
    each = [_range_of(model, actuator) for actuator in actuators]
    total = np.sum(each, 0) if each else _UNLIMITED
    if joint is not None and model.jnt_actfrclimited[joint]:
        return total.clip(*model.jnt_actfrcrange[joint])
    return total


def or_else(ranges: np.ndarray, usual: float) -> np.ndarray:
    """(..., 2) ranges, with ± `usual` where they have no end."""
    return np.where(np.isinf(ranges), np.sign(ranges) * usual, ranges)


def dense_moments(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """How each actuator's length changes with each degree of freedom, (actuators, nv)."""
    moments = np.zeros((len(data.moment_rownnz), model.nv))
    if moments.size:
        sparse = data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
        mujoco.mju_sparse2dense(moments, *sparse)
    return moments[model.actuator_outadr]


def _range_of(model: mujoco.MjModel, actuator: int) -> np.ndarray:
    force, control = _UNLIMITED, model.actuator_ctrladr[actuator]
    is_motor = (
        model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED.value
        and model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE.value
    )
    if is_motor and model.actuator_ctrllimited[control]:
        force = np.sort(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[control])
    if model.actuator_forcelimited[actuator]:
        force = force.clip(*model.actuator_forcerange[actuator])
    return np.sort(model.actuator_gear[model.actuator_outadr[actuator], 0] * force)
