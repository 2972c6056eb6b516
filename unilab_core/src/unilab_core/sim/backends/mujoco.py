"""The default backend: native MuJoCo, with envs stepped in parallel by its thread pool."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.backends.base import Backend, BackendSpec, GeomPair, RayCaster
from unilab_core.sim.cores import usable_cores
from unilab_core.sim.model.actuators import SpeedLimit
from unilab_core.sim.model.parts import SHAPE_FIELDS, VARIABLE_FIELDS

_VELOCITY_STAGE = mujoco.mjtStage.mjSTAGE_VEL.value
_ACCELERATION_STAGE = mujoco.mjtStage.mjSTAGE_ACC.value
_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value
_FAULTS = [
    getattr(mujoco.mjtWarning, f"mjWARN_BAD{field}").value
    for field in ("QPOS", "QVEL", "QACC", "CTRL")
]
_OVERFLOWS = [
    mujoco.mjtWarning.mjWARN_CONTACTFULL.value,
    mujoco.mjtWarning.mjWARN_CNSTRFULL.value,
]
_FORCE_AND_POSITION = sum(
    1 << field.value
    for field in (mujoco.mjtConDataField.mjCONDATA_FORCE, mujoco.mjtConDataField.mjCONDATA_POS)
)
_DISTANCE = 1 << mujoco.mjtConDataField.mjCONDATA_DIST.value
_DEEPEST, _NET_FORCE = 1, 3
# MuJoCo switches to a sparse Jacobian at 60 DOFs, but a dense one is still faster somewhat beyond.
_MAX_DENSE_DOFS = 80

_Part = tuple[mujoco.mjtObj, str]
"""The type and name of a body or a geom."""

_BODY, _GEOM = mujoco.mjtObj.mjOBJ_BODY, mujoco.mjtObj.mjOBJ_GEOM
_MAX_LISTED_GEOMS = 16
_ROUNDING = 1e-9

_GROUP_0 = np.array([1, 0, 0, 0, 0, 0], np.uint8)


class MujocoBackend(Backend):
    """Native MuJoCo on the CPU. Physics runs in float64, and `state` is a float32 copy."""

    capacity_settings = "env.sim.memory_kb"
    senses_geoms = True
    senses_penetration = True
    varies_shapes = True
    variable_fields = VARIABLE_FIELDS
    _read_sensors: tuple[int, ...] = ()
    _binds_effort = False
    _bounding_radii: np.ndarray | None = None
    _spring_positions: Tensor | None = None

    def __init__(self, spec: BackendSpec) -> None:
        rows = {body: body - 1 for body in range(1, spec.model.nbody)}
        super().__init__(spec, torch.device("cpu"), rows)
        self._spec = spec
        self._geom_contacts = _GeomContacts(spec.model, spec.geom_pairs)
        self._curves: _TorqueSpeedCurves | None = None
        self._unstepped = np.ones(spec.num_envs, bool)
        self._stale_forces = self._unstepped.copy()
        """The envs whose force sensors need a forward pass before they can be read."""
        self._build_batch(spec)

    def _build_batch(self, spec: BackendSpec) -> None:
        model = _with_contact_sensors(spec, self._geom_contacts)
        _skip_unread_sensors(model, spec.model.nsensor, self._read_sensors)
        if spec.sim.jacobian == "auto" and model.nv <= _MAX_DENSE_DOFS:
            model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        # A persistent batch resumes each step from the kinematics that ended the last one, so
        # current poses cost no second collision pass.
        self._batch = batch = Batch(
            model, spec.num_envs, spec.threads or usable_cores(), persistent=True
        )
        if self._binds_effort:
            batch.bind("qfrc_actuator")
        self._sensor_stages = spec.model.sensor_needstage
        self._tree_roots = model.body_rootid[1:]
        ends = [spec.model.nsensordata, model.nsensordata - len(spec.penetration_pairs)]
        _, contacts, self._distances = np.split(batch.sensordata, ends, axis=1)
        contacts = contacts.reshape(spec.num_envs, -1, 6)
        state, control = self.state, self.control
        self._inputs = [
            (batch.ctrl, control.ctrl.numpy()),
            (batch.qfrc_applied, control.joint_effort.numpy()),
            (batch.xfrc_applied[:, 1:], control.body_wrench_w.numpy()),
        ]
        self._coordinates = [(state.qpos.numpy(), batch.qpos), (state.qvel.numpy(), batch.qvel)]
        force, pos = state.contact_force_w.numpy(), state.contact_pos_w.numpy()
        body_pairs, geom_pairs = (
            slice(len(spec.contact_pairs)),
            slice(len(spec.contact_pairs), None),
        )
        self._contacts = [
            (force[:, body_pairs], contacts[:, body_pairs, :3]),
            (pos[:, body_pairs], contacts[:, body_pairs, 3:]),
        ]
        self._geom_readings = contacts[:, geom_pairs]
        self._geom_force, self._geom_pos = force[:, geom_pairs], pos[:, geom_pairs]
        self._poses = [
            (state.body_pos_w.numpy(), batch.xpos[:, 1:]),
            (state.body_quat_w.numpy(), batch.xquat[:, 1:]),
        ]
        self._cvel, self._com = batch.cvel[:, 1:], batch.xipos[:, 1:]
        self._subtree_com = batch.subtree_com

    def step(self, substeps: int) -> None:
        self._advance(substeps, None)
        self._publish_step(slice(None))

    def step_coordinates(self, substeps: int) -> None:
        self._advance(substeps, None)

    def step_only(self, envs: Tensor, substeps: int) -> None:
        if len(envs):
            ids = np.unique(envs.numpy())
            self._advance(substeps, ids)
            self._publish_step(ids)

    def _advance(self, substeps: int, envs: np.ndarray | None) -> None:
        self._copy_inputs()
        stepped = slice(None) if envs is None else envs
        self._unstepped[stepped] = self._stale_forces[stepped] = False
        if self._curves is None:
            self._run(self._batch.step, ids=envs, nstep=substeps)
        else:
            self._step_with_curves(self._curves, substeps, envs)
        for destination, source in self._coordinates:
            destination[...] = source

    def _publish_step(self, stepped: np.ndarray | slice) -> None:
        for destination, source in self._contacts:
            destination[...] = source
        if self._geom_readings.size:
            combined = self._geom_contacts.combine(self._geom_readings)
            self._geom_force[...], self._geom_pos[...] = combined
        self._publish_bodies(stepped)
        # MuJoCo silently restarts an env that blows up, and leaves only a warning count.
        diverged = self.state.diverged.numpy()
        diverged |= self._batch.warning[:, _FAULTS, 1].any(axis=1)
        diverged |= ~np.isfinite(self.state.qvel.numpy()).all(axis=1)

    def _copy_inputs(self) -> None:
        for destination, source in self._inputs:
            destination[...] = source
        if self._spring_positions is not None:
            self._batch.expand("qpos_spring")[...] = self._spring_positions.numpy()

    def save(self, envs: Tensor) -> Tensor:
        self._copy_inputs()
        rows, springs = envs.numpy(), self.spring_positions()[envs].numpy()
        diverged = self.state.diverged[envs, None].numpy()
        return torch.from_numpy(np.hstack([self._batch.state[rows], springs, diverged]))

    def restore(self, envs: Tensor, saved: Tensor) -> None:
        rows, batch = envs.numpy(), self._batch
        state, springs, diverged = saved.split([batch.nstate, batch.model.nq, 1], 1)
        batch.state[rows] = state.numpy()
        batch.warning[rows] = 0
        self.spring_positions()[envs] = springs.float()
        self.state.diverged[envs] = diverged[:, 0].bool()
        for native, published in self._inputs:
            published[rows] = native[rows]
        for published, native in self._coordinates:
            published[rows] = native[rows]
        self._run(batch.forward, ids=np.unique(rows))
        self._publish_bodies(rows)

    def spring_positions(self) -> Tensor:
        if self._spring_positions is None:
            nominal = torch.tensor(
                self._spec.model.qpos_spring, dtype=torch.float32, device=self.device
            )
            self._spring_positions = nominal.repeat(self.num_envs, 1)
        return self._spring_positions

    def penetrations(self) -> Tensor:
        return torch.from_numpy(np.maximum(-self._distances, 0)).float()

    def commit(self, mask: Tensor) -> None:
        envs = np.flatnonzero(mask.numpy())
        if len(envs):
            for published, native in self._coordinates:
                native[envs] = published[envs]
            self._run(self._batch.forward, ids=envs)
            self._publish_bodies(envs)
            self._stale_forces[envs] |= self._unstepped[envs]

    def clear(self, mask: Tensor) -> None:
        self._unstepped |= mask.numpy()
        self._batch.reset(mask.numpy(), stage=_NO_STAGE)

    def sensor_reader(self, ids: Sequence[int]) -> Callable[[], Tensor]:
        ids, model = list(ids), self._batch.model
        self._read_sensors += tuple(ids)
        self._batch.expand("sensor_needstage")[:, ids] = self._sensor_stages[ids]
        self._run(self._batch.forward)
        spans = [model.sensor_adr[sensor] + np.arange(model.sensor_dim[sensor]) for sensor in ids]
        columns = np.concatenate(spans)
        needs_forces = (self._sensor_stages[ids] == _ACCELERATION_STAGE).any()
        self._stale_forces |= needs_forces

        def read() -> Tensor:
            if needs_forces and self._stale_forces.any():
                self._copy_inputs()
                stale = np.flatnonzero(self._stale_forces)
                self._run(self._batch.forward, _ACCELERATION_STAGE, ids=stale)
                self._stale_forces[:] = False
            return torch.from_numpy(self._batch.sensordata.take(columns, axis=1)).float()

        return read

    def applied_effort(self) -> Tensor:
        actuator_force = self._batch.qfrc_actuator
        if not self._binds_effort:
            # The batch copies a field out only in the calls that follow its first use.
            self._binds_effort = True
            self._run(self._batch.forward)
        effort = actuator_force + self._batch.qfrc_applied
        return torch.from_numpy(np.where(self._unstepped[:, None], 0, effort)).float()

    def ray_caster(self, model: mujoco.MjModel) -> RayCaster:
        return _RayCaster(model, self.state.qpos, self._batch.nthread)

    def vary_rays(self, caster: RayCaster, fields: Mapping[str, Tensor]) -> None:
        cast(_RayCaster, caster).vary(fields)

    def apply_fields(self, mask: Tensor, fields: Mapping[str, Tensor]) -> None:
        if self._offsets_simple_body(fields):
            self._rebuild_without_simple_bodies()
        envs = mask.numpy()
        for name, values in fields.items():
            expanded = self._batch.expand(name)
            expanded[envs] = values.numpy()[envs].reshape(-1, *expanded.shape[1:])
        if self._curves is not None and "actuator_forcerange" in fields:
            self._curves.set_stall(fields["actuator_forcerange"].numpy())
        if "geom_rbound" in fields:
            self._bounding_radii = fields["geom_rbound"].numpy()[..., 0]
        self._set_const(envs)

    def _set_const(self, envs: np.ndarray) -> None:
        self._batch.set_const(envs)
        if self._bounding_radii is not None:
            # The batch gives a mesh the radius that its geom has in the shared model.
            is_mesh = self._batch.expand("geom_dataid") >= 0
            np.copyto(self._batch.expand("geom_rbound"), self._bounding_radii, where=is_mesh)

    def limit_speeds(self, limits: Sequence[SpeedLimit]) -> None:
        self._curves = _TorqueSpeedCurves(limits, self._batch.expand("actuator_forcerange"))

    def _step_with_curves(
        self, curves: "_TorqueSpeedCurves", substeps: int, envs: np.ndarray | None
    ) -> None:
        batch = self._batch
        for remaining in reversed(range(substeps)):
            curves.narrow(batch.expand("actuator_forcerange"), batch.qvel)
            self._run(batch.step, stage=_NO_STAGE if remaining else _VELOCITY_STAGE, ids=envs)

    def _offsets_simple_body(self, fields: Mapping[str, Tensor]) -> bool:
        """Return whether the fields move a simple body's centre of mass away from its joint."""
        model = self._batch.model
        simple = model.dof_simplenum > 0
        rows = {"body_ipos": model.dof_bodyid[simple], "jnt_pos": model.dof_jntid[simple]}
        return any(
            fields[name].numpy()[:, rows[name]].any() for name in rows.keys() & fields.keys()
        )

    def _rebuild_without_simple_bodies(self) -> None:
        """Recompile, since MuJoCo assumes a diagonal mass matrix for a simple body."""
        mjspec, old = self._spec.mjspec.copy(), self._batch
        for body in mjspec.bodies[1:]:
            body.simple = False
        self._build_batch(dataclasses.replace(self._spec, mjspec=mjspec, model=mjspec.compile()))
        for name in (*VARIABLE_FIELDS, *SHAPE_FIELDS):
            if (values := old.expanded(name)) is not None:
                self._batch.expand(name)[...] = values
        self._batch.state[...] = old.state
        self._set_const(np.ones(self.num_envs, bool))
        self._run(self._batch.forward)

    def _run(
        self, call: Callable[..., None], stage: int = _VELOCITY_STAGE, **arguments: object
    ) -> None:
        try:
            call(stage=stage, **arguments)
        except SimulationError as error:
            hint = f"\nRaise {self.capacity_settings}." if "memory" in str(error) else ""
            raise UserError(f"{error}{hint}") from error
        counts = self._batch.warning[:, _OVERFLOWS, 1].sum(axis=1)
        if counts.any():
            self.state.overflows.numpy()[counts > 0] += 1
            self._batch.warning[:, _OVERFLOWS, 1] = 0

    def _publish_bodies(self, envs: np.ndarray | slice) -> None:
        for destination, source in self._poses:
            destination[envs] = source[envs]
        # cvel is (angular, linear) about the centre of mass of the body's whole tree.
        cvel = self._cvel[envs]
        lever = self._com[envs] - self._subtree_com[envs].take(self._tree_roots, axis=1)
        velocity = self.state.body_com_vel_w.numpy()
        for x, y, z in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            transport = cvel[..., y] * lever[..., z] - cvel[..., z] * lever[..., y]
            velocity[envs, :, x] = cvel[..., 3 + x] + transport
            velocity[envs, :, 3 + x] = cvel[..., x]


def _with_contact_sensors(spec: BackendSpec, geom_contacts: "_GeomContacts") -> mujoco.MjModel:
    """Compile the model with an extra sensor for each contact pair, then each penetration pair."""

    def body(index: int) -> _Part:
        return mujoco.mjtObj.mjOBJ_BODY, spec.model.body(index).name

    def tree(index: int) -> _Part:
        return (mujoco.mjtObj.mjOBJ_XBODY, body(index)[1]) if index else body(index)

    pairs = [(body(a), None if b is None else body(b)) for a, b in spec.contact_pairs]
    pairs += geom_contacts.sensors
    if not pairs and not spec.penetration_pairs:
        return copy.copy(spec.model)
    mjspec = spec.mjspec.copy()
    for sensed, other in pairs:
        sensor = mjspec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[_FORCE_AND_POSITION, _NET_FORCE, 1]
        )
        # MuJoCo reports the force on the reference, so the sensed part goes there.
        sensor.reftype, sensor.refname = sensed
        if other is not None:
            sensor.objtype, sensor.objname = other
    for first, second in spec.penetration_pairs:
        sensor = mjspec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[_DISTANCE, _DEEPEST, 1]
        )
        sensor.objtype, sensor.objname = tree(first)
        sensor.reftype, sensor.refname = tree(second)
    return mjspec.compile()


def _skip_unread_sensors(model: mujoco.MjModel, declared: int, read: Sequence[int]) -> None:
    """Take unread sensors out of every stage, so that MuJoCo does not compute them."""
    for sensor in set(range(declared)) - set(read):
        has_state = model.sensor_historyadr[sensor] >= 0 or model.sensor_plugin[sensor] >= 0
        if not has_state:
            model.sensor_needstage[sensor] = mujoco.mjtStage.mjSTAGE_NONE.value


@dataclass(frozen=True)
class _Piece:
    """A body or a geom that one sensor can name, less the geoms in `without`."""

    part: _Part | None
    without: tuple[_Part, ...] = ()


class _GeomContacts:
    """Senses contacts between sets of geoms, although a MuJoCo sensor names one geom or body.

    Each set is split into as few such pieces as possible, and their readings are added up.
    """

    sensors: list[tuple[_Part, _Part | None]]
    """The net-force sensors that `combine` needs: (sensed, other), where None means anything."""

    def __init__(self, model: mujoco.MjModel, pairs: Sequence[GeomPair]) -> None:
        self._model = model
        self._collides = (model.geom_contype | model.geom_conaffinity) != 0
        self._collides[[*model.pair_geom1, *model.pair_geom2]] = True
        self.sensors = []
        self._exclusions: list[tuple[int, slice]] = []
        terms = []
        for pair, (geoms, others) in enumerate(pairs):
            against = [_Piece(None)] if others is None else self._split(others, may_exclude=True)
            for sensed in self._split(geoms, may_exclude=False):
                for other in against:
                    terms.append((pair, self._add(sensed, other)))
        self._sums = np.zeros((len(pairs), len(self.sensors)))
        for pair, sensor in terms:
            self._sums[pair, sensor] = 1
        self._one_each = np.array_equal(self._sums, np.eye(len(pairs)))

    def combine(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's force and position from the readings, (num_envs, sensors, 6)."""
        if self._one_each:
            return readings[..., :3], readings[..., 3:]
        force, pos = readings[..., :3].copy(), readings[..., 3:]
        magnitude = _magnitude(force)
        moment = magnitude * pos
        for body, excluded in self._exclusions:
            rest = force[:, body] - force[:, excluded].sum(1)
            rest *= _magnitude(rest) > _ROUNDING * magnitude[:, body]
            force[:, body], magnitude[:, body] = rest, _magnitude(rest)
            total = magnitude[:, body] + magnitude[:, excluded].sum(1)
            moment[:, body] = total * pos[:, body] - moment[:, excluded].sum(1)
            moment[:, body] *= magnitude[:, body] > 0
        weight = np.maximum(self._sums @ magnitude, np.finfo(float).tiny)
        return self._sums @ force, self._sums @ moment / weight

    def _add(self, sensed: _Piece, other: _Piece) -> int:
        assert sensed.part is not None
        first = len(self.sensors)
        self.sensors += [(sensed.part, part) for part in (other.part, *other.without)]
        if other.without:
            self._exclusions.append((first, slice(first + 1, len(self.sensors))))
        return first

    def _split(self, geoms: Sequence[int], may_exclude: bool) -> list[_Piece]:
        """Split a set into pieces. A large set, such as a terrain, is its body less the rest."""
        model, pieces = self._model, []
        chosen = np.zeros(model.ngeom, bool)
        chosen[list(geoms)] = True
        for body in np.unique(model.geom_bodyid[chosen & self._collides]).tolist():
            on_body = (model.geom_bodyid == body) & self._collides
            inside, outside = np.flatnonzero(on_body & chosen), np.flatnonzero(on_body & ~chosen)
            by_exclusion = may_exclude and len(inside) > max(len(outside), _MAX_LISTED_GEOMS)
            if by_exclusion or not len(outside):
                without = tuple((_GEOM, model.geom(geom).name) for geom in outside)
                pieces.append(_Piece((_BODY, model.body(body).name), without))
            else:
                pieces += [_Piece((_GEOM, model.geom(geom).name)) for geom in inside]
        return pieces


def _magnitude(force: np.ndarray) -> np.ndarray:
    return np.linalg.norm(force, axis=-1, keepdims=True)


class _TorqueSpeedCurves:
    """Scales the force ranges at stall, (num_envs, actuators, 2), by each joint's speed."""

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


class _RayCaster:
    """Casts rays in its own batch, since the physics batch would lose its cached collision pass."""

    def __init__(self, model: mujoco.MjModel, qpos: Tensor, threads: int) -> None:
        self._batch = Batch(model, len(qpos), threads)
        self._qpos = qpos.numpy()

    def vary(self, fields: Mapping[str, Tensor]) -> None:
        for name, values in fields.items():
            expanded = self._batch.expand(name)
            expanded[...] = values.numpy().reshape(expanded.shape)
        self._batch.set_const()

    def __call__(self, origins: Tensor, directions: Tensor) -> Tensor:
        self._batch.qpos[...] = self._qpos
        lengths, _ = self._batch.ray(origins.numpy(), directions.numpy(), _GROUP_0)
        return torch.from_numpy(lengths).float()
