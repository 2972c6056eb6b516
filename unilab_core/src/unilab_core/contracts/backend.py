"""The contract that a physics engine meets.

Tensors are float32 on the backend's device, with worlds first, and keep their storage for the
backend's life. Quaternions are wxyz. Generalised coordinates follow MuJoCo: a free joint's linear
velocity is its body origin's, in the world frame; free and ball joints' angular velocities and
torques are in the child body's frame.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import mujoco
import torch
from torch import Tensor

from unilab_core.errors import UserError

GeomPair = tuple[tuple[int, ...], tuple[int, ...] | None]
"""The IDs of geoms that are sensed as one, and of those they touch. None means anything."""
RayCaster = Callable[[Tensor, Tensor], Tensor]


class SimSettings(Protocol):
    """The part of a `SimCfg` that a backend may need beside `model.opt`. It is described there."""

    @property
    def dt(self) -> float: ...
    @property
    def gravity(self) -> tuple[float, float, float]: ...
    @property
    def integrator(self) -> str: ...
    @property
    def solver(self) -> str: ...
    @property
    def cone(self) -> str: ...
    @property
    def jacobian(self) -> str: ...
    @property
    def impratio(self) -> float: ...
    @property
    def iterations(self) -> int: ...
    @property
    def ls_iterations(self) -> int: ...
    @property
    def disable(self) -> tuple[str, ...]: ...
    @property
    def max_contacts(self) -> int: ...
    @property
    def max_constraints(self) -> int: ...
    @property
    def memory_kb(self) -> int | None: ...


@dataclass(frozen=True)
class BackendSpec:
    """What a backend is built from."""

    mjspec: mujoco.MjSpec
    """The composed scene. Copy it before editing."""
    model: mujoco.MjModel
    """`mjspec`, compiled. All IDs refer to it."""
    contact_pairs: Sequence[tuple[int, int | None]]
    """Body IDs whose contacts are sensed: (body, other), where None means anything.

    No pair is listed twice.
    """
    sim: SimSettings
    """The scene's `SimCfg`. Its MuJoCo options are already in `model`."""
    num_envs: int
    """How many worlds to simulate."""
    threads: int = 0
    """CPU threads for physics; 0 uses every core that the process is allowed."""
    geom_pairs: Sequence[GeomPair] = ()
    """Sets of geoms whose contacts are sensed. In `SimState` they follow `contact_pairs`."""
    penetration_pairs: Sequence[tuple[int, int]] = ()
    """Children of the world, by ID, whose trees' overlap is sensed. 0 is the world's own geoms."""


@dataclass(frozen=True)
class SimState:
    """What a backend publishes. Bodies are indexed by state row, never by body ID."""

    qpos: Tensor
    """(num_envs, nq)."""
    qvel: Tensor
    """(num_envs, nv)."""
    body_pos_w: Tensor
    """Body origins in metres, (num_envs, rows, 3)."""
    body_quat_w: Tensor
    """(num_envs, rows, 4)."""
    body_com_vel_w: Tensor
    """Linear velocity of the centre of mass, then angular velocity, (num_envs, rows, 6)."""
    contact_force_w: Tensor
    """Net force on each pair's first body in the last substep, in N, (num_envs, pairs, 3)."""
    contact_pos_w: Tensor
    """The force-weighted mean of those contacts' points, or zero, (num_envs, pairs, 3)."""
    diverged: Tensor
    """Worlds that have gone non-finite since their last reset, (num_envs,) bool."""
    overflows: Tensor
    """How often each world has run out of room for contacts or constraints, (num_envs,) int32."""


@dataclass(frozen=True)
class SimControl:
    """What a backend applies. Each value holds until it is overwritten or its world is reset."""

    ctrl: Tensor
    """Actuator inputs, (num_envs, nu)."""
    joint_effort: Tensor
    """Generalised forces, (num_envs, nv)."""
    body_wrench_w: Tensor
    """Force, then torque, at each centre of mass, (num_envs, rows, 6)."""


@dataclass(frozen=True)
class SimParameters:
    """Each world's own model values. They start as the model's, and survive resets."""

    mass_scale: Tensor
    """Multiplies each body's mass and inertia, (num_envs, rows)."""
    friction: Tensor
    """Each geom's sliding friction, (num_envs, ngeom)."""
    actuator_gain: Tensor
    """MuJoCo's `gainprm[0]`, (num_envs, actuators)."""
    actuator_bias: Tensor
    """MuJoCo's `biasprm[1:3]`, which are −kp and −kd for a servo, (num_envs, actuators, 2)."""


@dataclass(frozen=True)
class SpeedLimit:
    """A motor's torque-speed curve.

    With r = `qvel[dof]` / `speed`, the lower end of the actuator's force range is multiplied by
    1 + r and the upper end by 1 − r, with both factors kept within 0 to 1.
    """

    actuator: int
    """The ID of an actuator whose force is limited."""
    dof: int
    """The index in `qvel` of the joint that it drives."""
    speed: float
    """The joint's velocity at which no positive force is left. It has the sign of the gear."""


class Backend(ABC):
    """Many worlds of one model. No method copies between host and device."""

    capacity_settings = "its buffers' sizes"
    """What a user should raise when `state.overflows` counts."""
    senses_geoms = False
    """Whether it senses `BackendSpec.geom_pairs`. If not, a scene that has any is refused."""
    varies_shapes = False
    """Whether `apply_fields` also takes the `geom_*` and `body_*` fields in which an entity's
    variants differ, such as `geom_dataid`. If not, a scene that has variants is refused.
    """
    senses_penetration = False
    """Whether it senses `BackendSpec.penetration_pairs`. If not, a scene with any is refused."""
    variable_fields: Sequence[str] = ()
    """The `MjModel` fields that `apply_fields` takes, with an option as `opt.gravity`.

    If there are any, they include the five that `parameters` bears on: `body_mass`,
    `body_inertia`, `geom_friction`, `actuator_gainprm` and `actuator_biasprm`.
    """
    num_envs: int
    """How many worlds there are."""
    dt: float
    """Seconds per substep."""
    device: torch.device
    """Where every tensor is."""
    body_rows: dict[int, int]
    """Body ID to state row. The world body, ID 0, has no row."""
    state: SimState
    """What the backend writes."""
    control: SimControl
    """What it reads at each step."""
    parameters: SimParameters
    """What it reads in `apply_parameters`."""
    coordinates_suffice = False
    """Set for a `step` after which only `qpos` and `qvel` are read. It may leave the rest stale."""

    def __init__(self, spec: BackendSpec, device: torch.device, body_rows: dict[int, int]) -> None:
        if spec.geom_pairs and not self.senses_geoms:
            raise UserError(
                f"{type(self).__name__} senses contacts only between bodies. A contact sensor "
                "cannot have `geoms`, `other_geoms`, `merged` or an `other` that has no body."
            )
        if spec.penetration_pairs and not self.senses_penetration:
            raise UserError(f"{type(self).__name__} has no penetration sensor.")
        self.num_envs = spec.num_envs
        self.dt = spec.sim.dt
        self.device = device
        self.body_rows = body_rows

        def zeros(*shape: int) -> Tensor:
            return torch.zeros(spec.num_envs, *shape, dtype=torch.float32, device=device)

        def in_every_world(values: Any) -> Tensor:
            nominal = torch.tensor(values, dtype=torch.float32, device=device)
            return zeros(*nominal.shape) + nominal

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
        self.parameters = SimParameters(
            mass_scale=zeros(rows) + 1,
            friction=in_every_world(model.geom_friction[:, 0]),
            actuator_gain=in_every_world(model.actuator_gainprm[:, 0]),
            actuator_bias=in_every_world(model.actuator_biasprm[:, 1:3]),
        )

    @abstractmethod
    def step(self, substeps: int) -> None:
        """Advance under `control`. Afterwards all of `state` describes the new moment."""

    @abstractmethod
    def commit(self, mask: Tensor) -> None:
        """Adopt `state.qpos` and `state.qvel` in the masked worlds, and refresh their bodies."""

    @abstractmethod
    def clear(self, mask: Tensor) -> None:
        """Make the masked worlds' solver forget its past: warm starts, activations and faults.

        The caller resets `control` and the sensed contacts, writes a new state and commits it.
        """

    @abstractmethod
    def apply_parameters(self, mask: Tensor) -> None:
        """Adopt `parameters`, which changed in the masked worlds. A `commit` follows."""

    def apply_fields(self, mask: Tensor, fields: Mapping[str, Tensor]) -> None:
        """Adopt these fields, which changed in the masked worlds. A `commit` follows.

        Each is (num_envs, rows, columns), with the rows that it has in the `MjModel`. Once this has
        been called, changes of `parameters` arrive here too, and `apply_parameters` is not called.
        """
        raise UserError(f"{type(self).__name__} cannot vary {', '.join(fields)} between worlds.")

    def limit_speeds(self, limits: Sequence[SpeedLimit]) -> None:
        """Apply these curves before every substep. It is called at most once, before any step."""
        raise UserError(f"{type(self).__name__} cannot simulate a motor's velocity limit.")

    def ray_caster(self, model: mujoco.MjModel) -> RayCaster:
        """A function that does `mj_ray` in every world, on the geoms in group 0 of `model`.

        `model` is a copy of the scene's, to be posed by `state.qpos` at each call.
        The function takes origins and directions, (num_envs, rays, 3), and gives (num_envs, rays).
        A miss is −1.
        """
        raise UserError(f"{type(self).__name__} casts no rays. Use the mujoco or newton backend.")

    def vary_rays(self, caster: RayCaster, fields: Mapping[str, Tensor]) -> None:
        """Give one of its `ray_caster`s each world's own values, shaped as for `apply_fields`."""
        raise UserError(f"The rays of {type(self).__name__} cannot follow {', '.join(fields)}.")

    def sensor_reader(self, ids: Sequence[int]) -> Callable[[], Tensor]:
        """Start computing these sensors of the model. The result reads them, (num_envs, size).

        Those of the acceleration stage describe the last substep or, from `clear` until the next
        step, what `mj_forward` would give. The others describe the committed state.
        """
        raise UserError(f"{type(self).__name__} cannot read a model's own sensors.")

    def applied_effort(self) -> Tensor:
        """Actuators' forces plus `joint_effort` in the last substep, (num_envs, nv).

        A reset world's is zero. Only the columns of hinges and slides are read.
        """
        raise UserError(f"{type(self).__name__} cannot read joints' efforts.")

    def penetrations(self) -> Tensor:
        """Metres of each of the `penetration_pairs` in the present state, (num_envs, pairs)."""
        raise UserError(f"{type(self).__name__} has no penetration sensor.")

    def spring_positions(self) -> Tensor:
        """Where the joints' springs are at rest, (num_envs, nq). Each `step` reads it."""
        raise UserError(f"{type(self).__name__} cannot move a joint's spring.")

    def save(self, envs: Tensor) -> Tensor:
        """All that the next steps of these envs depend on, bar their models' values, a row each."""
        raise UserError(f"{type(self).__name__} cannot save a state. Use the mujoco backend.")

    def restore(self, envs: Tensor, saved: Tensor) -> None:
        """Give these envs the rows that `save` gave for any envs, and update `state`, `control`."""
        raise UserError(f"{type(self).__name__} cannot restore a state. Use the mujoco backend.")

    def step_only(self, envs: Tensor, substeps: int) -> None:
        """As `step`, for the envs with these indices. The others stay as they are."""
        raise UserError(f"{type(self).__name__} steps all envs at once. Use the mujoco backend.")

    def overflow_advice(self) -> str:
        """What a user can do about the overflows so far. It may wait for the device."""
        return f"Raise {self.capacity_settings}."

    def close(self) -> None:  # noqa: B027
        """Release threads and device memory. Calling it again does nothing."""
