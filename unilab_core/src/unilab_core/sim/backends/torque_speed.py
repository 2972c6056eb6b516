"""The torque-speed curves of motors, for the native backend."""

from collections.abc import Sequence

import numpy as np

from unilab_core.contracts.backend import SpeedLimit


class TorqueSpeedCurves:
    """Turns the force ranges at stall, (num_envs, actuators, 2), into those at each speed."""

    def __init__(self, limits: Sequence[SpeedLimit], at_stall: np.ndarray) -> None:
        self._actuators = np.array([limit.actuator for limit in limits])
        self._dofs = np.array([limit.dof for limit in limits])
        # The lower end of a range is lost in moving backwards, and the upper in moving forwards.
        self._slopes = np.array([[1 / limit.speed, -1 / limit.speed] for limit in limits])
        self.set_stall(at_stall)

    def set_stall(self, at_stall: np.ndarray) -> None:
        self._at_stall = at_stall[:, self._actuators]

    def narrow(self, force_ranges: np.ndarray, qvel: np.ndarray) -> None:
        available = np.clip(1 + self._slopes * qvel[:, self._dofs, None], 0, 1)
        force_ranges[:, self._actuators] = available * self._at_stall
