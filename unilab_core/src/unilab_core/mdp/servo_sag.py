"""How far position servos give way under a robot's own weight."""

import mujoco
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim import Entity, Joints, Scene
from unilab_core.spatial import cross, rotate

_STIFFNESS_IN_BIAS = (int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_PID))


class ServoSag:
    """It goes by the model's masses and gains, as a real controller does, not the randomised."""

    stiffness: Tensor
    """Each servo's N·m/rad or N/m at the joint, (joints,)."""

    def __init__(self, scene: Scene, entity: Entity, joints: Joints) -> None:
        model = scene.model

        def floats(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=scene.device)

        self._jacobian = entity.jacobian(entity.bodies(), joints=joints)
        bodies = self._jacobian.body_ids
        has_gravity = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)
        borne_mass = has_gravity * model.body_mass[bodies] * (1 - model.body_gravcomp[bodies])
        self._weight_w = floats(borne_mass[:, None] * model.opt.gravity)
        self._com_b = floats(model.body_ipos[bodies])
        servos = zip(joints.names, joints.actuators.tolist(), strict=True)
        self.stiffness = floats([_stiffness(model, *servo) for servo in servos])

    def __call__(self) -> Tensor:
        """Each joint's resting position minus its target in this pose, (num_envs, joints)."""
        moment = cross(rotate(self._jacobian.quat_w, self._com_b), self._weight_w)
        wrench = torch.cat([self._weight_w.expand_as(moment), moment], -1)
        return torch.einsum("nbwj,nbw->nj", self._jacobian.matrix_w, wrench) / self.stiffness


def _stiffness(model: mujoco.MjModel, joint: str, actuator: int) -> float:
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    stiffness = -model.actuator_biasprm[actuator, 1] * gear**2
    if model.actuator_gaintype[actuator] not in _STIFFNESS_IN_BIAS or stiffness <= 0:
        raise UserError(
            f"The stiffness of the servo on {joint!r} is not known, so its sag is not either. "
            "Set compensate_gravity=False, or replace it with a Servo."
        )
    return float(stiffness)
