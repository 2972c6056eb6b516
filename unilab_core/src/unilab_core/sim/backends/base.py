"""The interface that a physics engine implements.

Tensors are float32 on the backend's device, with envs first, and keep their storage for the
backend's lifetime. Quaternions are wxyz. Generalised coordinates follow MuJoCo: a free joint's
linear velocity is that of its body's origin, in the world frame, and the angular velocities and
torques of free and ball joints are in the child body's frame.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import mujoco
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.actuators import SpeedLimit
from unilab_core.sim.model.cfg import SimCfg

GeomPair = tuple[tuple[int, ...], tuple[int, ...] | None]
"""The IDs of geoms that are sensed as one, and of the geoms they touch, where None means any."""
RayCaster = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class BackendSpec:
    """The arguments from which a backend is built."""

    mjspec: mujoco.MjSpec
    """The composed scene. Copy it before editing."""
    model: mujoco.MjModel
    """The model compiled from `mjspec`. All IDs refer to it."""
    contact_pairs: Sequence[tuple[int, int | None]]
    """The distinct (body, other) IDs whose contacts are sensed. An `other` of None means any."""
    sim: SimCfg
    """The scene's `SimCfg`. Its MuJoCo options are already in `model`."""
    num_envs: int
    """The number of envs to simulate."""
    threads: int = 0
    """The number of CPU threads for physics. 0 uses every core that the process is allowed."""
    geom_pairs: Sequence[GeomPair] = ()
    """The sets of geoms whose contacts are sensed. In `SimState` they follow `contact_pairs`."""
    penetration_pairs: Sequence[tuple[int, int]] = ()
    """The root body IDs of trees whose penetration is sensed. 0 is the world body's own geoms."""


@dataclass(frozen=True)
class SimState:
    """The state that a backend publishes. Bodies are indexed by state row, never by body ID."""

    qpos: Tensor
    """The generalised positions, (num_envs, nq)."""
    qvel: Tensor
    """The generalised velocities, (num_envs, nv)."""
    body_pos_w: Tensor
    """The position of each body's origin in metres, (num_envs, rows, 3)."""
    body_quat_w: Tensor
    """The orientation of each body, (num_envs, rows, 4)."""
    body_com_vel_w: Tensor
    """The linear velocity of each centre of mass, then the angular, (num_envs, rows, 6)."""
    contact_force_w: Tensor
    """The net force on each pair's first part in the last substep, in N, (num_envs, pairs, 3)."""
    contact_pos_w: Tensor
    """The force-weighted mean of each pair's contact points, or zero, (num_envs, pairs, 3)."""
    diverged: Tensor
    """The envs that have had a NaN or an infinity since their last reset, (num_envs,) bool."""
    overflows: Tensor
    """How often each env's contact or constraint buffers have overflowed, (num_envs,) int32."""


@dataclass(frozen=True)
class SimControl:
    """The inputs that a backend applies. Each holds until it is overwritten or its env is reset."""

    ctrl: Tensor
    """The actuators' inputs, (num_envs, nu)."""
    joint_effort: Tensor
    """The applied generalised forces, (num_envs, nv)."""
    body_wrench_w: Tensor
    """The force, then the torque, applied at each centre of mass, (num_envs, rows, 6)."""


class Backend(ABC):
    """A batch of simulations of one model. No method copies between host and device.

    A subclass implements the abstract methods. The others are optional features, which raise a
    `UserError` that names the backend unless they are overridden.
    """

    capacity_settings = "its buffers' sizes"
    """The settings that a user should raise when `state.overflows` counts."""
    senses_geoms = False
    """Whether it senses `BackendSpec.geom_pairs`. If not, a scene that has any is refused."""
    varies_shapes = False
    """Whether `apply_fields` also takes the fields in which variants differ.

    Those are `geom_*` and `body_*` fields such as `geom_dataid`. If it does not, a scene that has
    variants is refused.
    """
    senses_penetration = False
    """Whether it senses `BackendSpec.penetration_pairs`. If not, a scene with any is refused."""
    variable_fields: Sequence[str] = ()
    """The `MjModel` fields that `apply_fields` takes. An option is written as in `opt.gravity`.

    Masses, friction and gains need `body_mass`, `body_inertia`, `geom_friction`,
    `actuator_gainprm` and `actuator_biasprm`.
    """
    num_envs: int
    """The number of parallel envs."""
    dt: float
    """The physics timestep, in seconds per substep."""
    device: torch.device
    """The device of every tensor."""
    body_rows: dict[int, int]
    """The state row of each body ID. The world body, ID 0, has no row."""
    state: SimState
    """The state, which the backend writes."""
    control: SimControl
    """The inputs, which the backend reads at each step."""

    def __init__(self, spec: BackendSpec, device: torch.device, body_rows: dict[int, int]) -> None:
        if spec.geom_pairs and not self.senses_geoms:
            raise self._unsupported(
                "senses contacts only between bodies. A contact sensor cannot have "
                "`geoms`, `other_geoms`, `merged` or an `other` that has no body."
            )
        if spec.penetration_pairs and not self.senses_penetration:
            raise self._unsupported("has no penetration sensor.")
        self.num_envs = spec.num_envs
        self.dt = spec.sim.dt
        self.device = device
        self.body_rows = body_rows

        def zeros(*shape: int) -> Tensor:
            return torch.zeros(spec.num_envs, *shape, dtype=torch.float32, device=device)

        model, rows, pairs = spec.model, len(body_rows), len(spec.contact_pairs)
        pairs += len(spec.geom_pairs)
        self.state = SimState(
            qpos=zeros(model.nq),
            qvel=zeros(model.nv),
            body_pos_w=zeros(rows, 3),
            body_quat_w=zeros(rows, 4),
            body_com_vel_w=zeros(rows, 6),
            contact_force_w=zeros(pairs, 3),
            contact_pos_w=zeros(pairs, 3),
            diverged=zeros().bool(),
            overflows=zeros().int(),
        )
        self.control = SimControl(zeros(model.nu), zeros(model.nv), zeros(rows, 6))

    @abstractmethod
    def step(self, substeps: int) -> None:
        """Advance by `substeps` under `control`, and update all of `state`."""

    def step_coordinates(self, substeps: int) -> None:
        """Advance like `step`, but only `qpos` and `qvel` need be current afterwards.

        A `step` follows before anything else is read. Override it if that saves time.
        """
        self.step(substeps)

    @abstractmethod
    def commit(self, mask: Tensor) -> None:
        """Load `state.qpos` and `state.qvel` in the masked envs, and update their bodies."""

    @abstractmethod
    def clear(self, mask: Tensor) -> None:
        """Clear the solver's warm starts, activations and faults in the masked envs.

        The caller then resets `control` and the sensed contacts, writes a new state and commits it.
        """

    def apply_fields(self, mask: Tensor, fields: Mapping[str, Tensor]) -> None:
        """Load these fields, which changed in the masked envs. A `commit` follows.

        Each is (num_envs, rows, columns), with the rows that it has in the `MjModel`.
        """
        raise self._unsupported(f"cannot vary {', '.join(fields)} between envs.")

    def limit_speeds(self, limits: Sequence[SpeedLimit]) -> None:
        """Apply these torque-speed curves before every substep. It is called before any step."""
        raise self._unsupported("cannot simulate a motor's velocity limit.")

    def ray_caster(self, model: mujoco.MjModel) -> RayCaster:
        """Return a function that does `mj_ray` in every env, against group 0 of `model`.

        `model` is a copy of the scene's, to be posed by `state.qpos` at each call. The function
        takes origins and directions, (num_envs, rays, 3), and returns distances, (num_envs, rays),
        with −1 for a miss.
        """
        raise self._unsupported("casts no rays. Use the mujoco or newton backend.")

    def vary_rays(self, caster: RayCaster, fields: Mapping[str, Tensor]) -> None:
        """Give a `ray_caster` each env's own field values, shaped as for `apply_fields`."""
        raise UserError(f"The rays of {type(self).__name__} cannot follow {', '.join(fields)}.")

    def sensor_reader(self, ids: Sequence[int]) -> Callable[[], Tensor]:
        """Enable these sensors of the model, and return a function that reads them.

        Readings are (num_envs, size). Those of the acceleration stage describe the last substep or,
        from `clear` until the next step, what `mj_forward` would give. The others describe the
        committed state.
        """
        raise self._unsupported("cannot read a model's own sensors.")

    def applied_effort(self) -> Tensor:
        """Return the actuators' forces plus `joint_effort` in the last substep, (num_envs, nv).

        They are zero after a reset. Only the columns of hinges and slides are read.
        """
        raise self._unsupported("cannot read joints' efforts.")

    def penetrations(self) -> Tensor:
        """Return the current depth of each of `penetration_pairs` in metres, (num_envs, pairs)."""
        raise self._unsupported("has no penetration sensor.")

    def spring_positions(self) -> Tensor:
        """Return the buffer of the springs' rest positions, (num_envs, nq), which `step` reads."""
        raise self._unsupported("cannot move a joint's spring.")

    def save(self, envs: Tensor) -> Tensor:
        """Return a row for each env with all that its next steps depend on, except model values."""
        raise self._unsupported("cannot save a state. Use the mujoco backend.")

    def restore(self, envs: Tensor, saved: Tensor) -> None:
        """Load rows that `save` returned for any envs, and update `state` and `control`."""
        raise self._unsupported("cannot restore a state. Use the mujoco backend.")

    def step_only(self, envs: Tensor, substeps: int) -> None:
        """Advance like `step`, but only the envs with these indices."""
        raise self._unsupported("steps all envs at once. Use the mujoco backend.")

    def overflow_advice(self) -> str:
        """Return advice on avoiding the overflows so far. It may wait for the device."""
        return f"Raise {self.capacity_settings}."

    def close(self) -> None:  # noqa: B027
        """Release threads and device memory. Calling it again does nothing."""

    def _unsupported(self, problem: str) -> UserError:
        return UserError(f"{type(self).__name__} {problem}")
