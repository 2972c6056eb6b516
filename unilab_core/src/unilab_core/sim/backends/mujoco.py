"""Native MuJoCo, stepped across worlds by its own thread pool."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from torch import Tensor

from unilab_core.contracts.backend import Backend, BackendSpec, RayCaster, SpeedLimit
from unilab_core.cores import usable_cores
from unilab_core.errors import UserError
from unilab_core.sim.backends.mujoco_contacts import GeomContacts, Part
from unilab_core.sim.backends.mujoco_rays import MujocoRays
from unilab_core.sim.backends.torque_speed import TorqueSpeedCurves
from unilab_core.sim.model.fields import FIELDS, SHAPE_FIELDS

_VELOCITY_STAGE = mujoco.mjtStage.mjSTAGE_VEL.value
_ACCELERATION_STAGE = mujoco.mjtStage.mjSTAGE_ACC.value
_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value
_FAULTS = [
    getattr(mujoco.mjtWarning, f"mjWARN_BAD{field}").value
    for field in ("QPOS", "QVEL", "QACC", "CTRL")
]
_OUT_OF_ROOM = [
    mujoco.mjtWarning.mjWARN_CONTACTFULL.value,
    mujoco.mjtWarning.mjWARN_CNSTRFULL.value,
]
_FORCE_AND_POSITION = sum(
    1 << field.value
    for field in (mujoco.mjtConDataField.mjCONDATA_FORCE, mujoco.mjtConDataField.mjCONDATA_POS)
)
_DISTANCE = 1 << mujoco.mjtConDataField.mjCONDATA_DIST.value
_DEEPEST, _NET_FORCE = 1, 3
# MuJoCo turns sparse at 60, but with two hands and an object dense is still a sixth faster.
_MOST_DENSE_DOFS = 80


def _with_contact_sensors(spec: BackendSpec, of_geoms: GeomContacts) -> mujoco.MjModel:
    """The model with a sensor for each contact pair, then each penetration pair, after its own."""

    def body(index: int) -> Part:
        return mujoco.mjtObj.mjOBJ_BODY, spec.model.body(index).name

    def tree(index: int) -> Part:
        return (mujoco.mjtObj.mjOBJ_XBODY, body(index)[1]) if index else body(index)

    pairs = [(body(a), None if b is None else body(b)) for a, b in spec.contact_pairs]
    pairs += of_geoms.sensors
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
    """MuJoCo computes a sensor in its stage, so one without a stage costs nothing."""
    for sensor in set(range(declared)) - set(read):
        has_state = model.sensor_historyadr[sensor] >= 0 or model.sensor_plugin[sensor] >= 0
        if not has_state:
            model.sensor_needstage[sensor] = mujoco.mjtStage.mjSTAGE_NONE.value


class MujocoBackend(Backend):
    """Physics runs in float64; `state` is its float32 copy."""

    capacity_settings = "env.sim.memory_kb"
    senses_geoms = True
    senses_penetration = True
    varies_shapes = True
    variable_fields = FIELDS
    _read_sensors: tuple[int, ...] = ()
    _binds_effort = False
    _bounding_radii: np.ndarray | None = None
    _spring_positions: Tensor | None = None

    def __init__(self, spec: BackendSpec) -> None:
        rows = {body: body - 1 for body in range(1, spec.model.nbody)}
        super().__init__(spec, torch.device("cpu"), rows)
        self._spec = spec
        self._geom_contacts = GeomContacts(spec.model, spec.geom_pairs)
        self._curves: TorqueSpeedCurves | None = None
        self._unstepped = np.ones(spec.num_envs, bool)
        self._unsensed = self._unstepped.copy()
        """The envs whose sensors of force have neither a substep nor the present to describe."""
        self._open_batch(spec)

    def _open_batch(self, spec: BackendSpec) -> None:
        model = _with_contact_sensors(spec, self._geom_contacts)
        _skip_unread_sensors(model, spec.model.nsensor, self._read_sensors)
        if spec.sim.jacobian == "auto" and model.nv <= _MOST_DENSE_DOFS:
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
        of_bodies, of_geoms = slice(len(spec.contact_pairs)), slice(len(spec.contact_pairs), None)
        self._contacts = [
            (force[:, of_bodies], contacts[:, of_bodies, :3]),
            (pos[:, of_bodies], contacts[:, of_bodies, 3:]),
        ]
        self._geom_readings = contacts[:, of_geoms]
        self._geom_force, self._geom_pos = force[:, of_geoms], pos[:, of_geoms]
        self._poses = [
            (state.body_pos_w.numpy(), batch.xpos[:, 1:]),
            (state.body_quat_w.numpy(), batch.xquat[:, 1:]),
        ]
        self._cvel, self._com = batch.cvel[:, 1:], batch.xipos[:, 1:]
        self._subtree_com = batch.subtree_com

    def step(self, substeps: int) -> None:
        self._step(substeps, None)

    def step_only(self, envs: Tensor, substeps: int) -> None:
        if len(envs):
            self._step(substeps, np.unique(envs.numpy()))

    def _step(self, substeps: int, envs: np.ndarray | None) -> None:
        self._pass_inputs()
        stepped = slice(None) if envs is None else envs
        self._unstepped[stepped] = self._unsensed[stepped] = False
        if self._curves is None:
            self._run(self._batch.step, ids=envs, nstep=substeps)
        else:
            self._step_along(self._curves, substeps, envs)
        for destination, source in self._coordinates:
            destination[...] = source
        if self.coordinates_suffice:
            return
        for destination, source in self._contacts:
            destination[...] = source
        if self._geom_readings.size:
            combined = self._geom_contacts.combine(self._geom_readings)
            self._geom_force[...], self._geom_pos[...] = combined
        self._publish_bodies(stepped)
        # MuJoCo silently restarts a world that blows up, and leaves only a warning count.
        diverged = self.state.diverged.numpy()
        diverged |= self._batch.warning[:, _FAULTS, 1].any(axis=1)
        diverged |= ~np.isfinite(self.state.qvel.numpy()).all(axis=1)

    def _pass_inputs(self) -> None:
        for destination, source in self._inputs:
            destination[...] = source
        if self._spring_positions is not None:
            self._batch.expand("qpos_spring")[...] = self._spring_positions.numpy()

    def save(self, envs: Tensor) -> Tensor:
        self._pass_inputs()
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
            at_rest = torch.tensor(
                self._spec.model.qpos_spring, dtype=torch.float32, device=self.device
            )
            self._spring_positions = at_rest.repeat(self.num_envs, 1)
        return self._spring_positions

    def penetrations(self) -> Tensor:
        return torch.from_numpy(np.maximum(-self._distances, 0)).float()

    def commit(self, mask: Tensor) -> None:
        worlds = np.flatnonzero(mask.numpy())
        if len(worlds):
            for published, native in self._coordinates:
                native[worlds] = published[worlds]
            self._run(self._batch.forward, ids=worlds)
            self._publish_bodies(worlds)
            self._unsensed[worlds] |= self._unstepped[worlds]

    def clear(self, mask: Tensor) -> None:
        self._unstepped |= mask.numpy()
        self._batch.reset(mask.numpy(), stage=_NO_STAGE)

    def apply_parameters(self, mask: Tensor) -> None:
        batch, model, parameters = self._batch, self._batch.model, self.parameters
        scale = parameters.mass_scale.numpy()
        batch.expand("body_mass")[:, 1:] = scale * model.body_mass[1:]
        batch.expand("body_inertia")[:, 1:] = scale[..., None] * model.body_inertia[1:]
        batch.expand("geom_friction")[..., 0] = parameters.friction.numpy()
        if model.nu:
            batch.expand("actuator_gainprm")[..., 0] = parameters.actuator_gain.numpy()
            batch.expand("actuator_biasprm")[..., 1:3] = parameters.actuator_bias.numpy()
        batch.set_const(mask.numpy())

    def sensor_reader(self, ids: Sequence[int]) -> Callable[[], Tensor]:
        ids, model = list(ids), self._batch.model
        self._read_sensors += tuple(ids)
        self._batch.expand("sensor_needstage")[:, ids] = self._sensor_stages[ids]
        self._run(self._batch.forward)
        spans = [model.sensor_adr[sensor] + np.arange(model.sensor_dim[sensor]) for sensor in ids]
        columns = np.concatenate(spans)
        needs_forces = (self._sensor_stages[ids] == _ACCELERATION_STAGE).any()
        self._unsensed |= needs_forces

        def read() -> Tensor:
            if needs_forces and self._unsensed.any():
                self._pass_inputs()
                unsensed = np.flatnonzero(self._unsensed)
                self._run(self._batch.forward, _ACCELERATION_STAGE, ids=unsensed)
                self._unsensed[:] = False
            return torch.from_numpy(self._batch.sensordata.take(columns, axis=1)).float()

        return read

    def applied_effort(self) -> Tensor:
        of_actuators = self._batch.qfrc_actuator
        if not self._binds_effort:
            # The batch copies a field out only in the calls that follow its first use.
            self._binds_effort = True
            self._run(self._batch.forward)
        effort = of_actuators + self._batch.qfrc_applied
        return torch.from_numpy(np.where(self._unstepped[:, None], 0, effort)).float()

    def ray_caster(self, model: mujoco.MjModel) -> RayCaster:
        return MujocoRays(model, self.state.qpos, self._batch.nthread)

    def vary_rays(self, caster: RayCaster, fields: Mapping[str, Tensor]) -> None:
        cast(MujocoRays, caster).vary(fields)

    def apply_fields(self, mask: Tensor, fields: Mapping[str, Tensor]) -> None:
        if self._moves_a_simple_bodys_centre(fields):
            self._reopen_without_simple_bodies()
        worlds = mask.numpy()
        for name, values in fields.items():
            expanded = self._batch.expand(name)
            expanded[worlds] = values.numpy()[worlds].reshape(-1, *expanded.shape[1:])
        if self._curves is not None and "actuator_forcerange" in fields:
            self._curves.set_stall(fields["actuator_forcerange"].numpy())
        if "geom_rbound" in fields:
            self._bounding_radii = fields["geom_rbound"].numpy()[..., 0]
        self._set_const(worlds)

    def _set_const(self, worlds: np.ndarray) -> None:
        self._batch.set_const(worlds)
        if self._bounding_radii is not None:
            # The batch gives a mesh the radius that its geom has in the shared model.
            of_meshes = self._batch.expand("geom_dataid") >= 0
            np.copyto(self._batch.expand("geom_rbound"), self._bounding_radii, where=of_meshes)

    def limit_speeds(self, limits: Sequence[SpeedLimit]) -> None:
        self._curves = TorqueSpeedCurves(limits, self._batch.expand("actuator_forcerange"))

    def _step_along(
        self, curves: TorqueSpeedCurves, substeps: int, envs: np.ndarray | None
    ) -> None:
        batch = self._batch
        for left in reversed(range(substeps)):
            curves.narrow(batch.expand("actuator_forcerange"), batch.qvel)
            self._run(batch.step, stage=_NO_STAGE if left else _VELOCITY_STAGE, ids=envs)

    def _moves_a_simple_bodys_centre(self, fields: Mapping[str, Tensor]) -> bool:
        model = self._batch.model
        simple = model.dof_simplenum > 0
        rows = {"body_ipos": model.dof_bodyid[simple], "jnt_pos": model.dof_jntid[simple]}
        return any(
            fields[name].numpy()[:, rows[name]].any() for name in rows.keys() & fields.keys()
        )

    def _reopen_without_simple_bodies(self) -> None:
        """MuJoCo compiles a diagonal mass matrix for a lone body that turns about its centre."""
        mjspec, old = self._spec.mjspec.copy(), self._batch
        for body in mjspec.bodies[1:]:
            body.simple = False
        self._open_batch(dataclasses.replace(self._spec, mjspec=mjspec, model=mjspec.compile()))
        for name in (*FIELDS, *SHAPE_FIELDS):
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
        counts = self._batch.warning[:, _OUT_OF_ROOM, 1].sum(axis=1)
        if counts.any():
            self.state.overflows.numpy()[counts > 0] += 1
            self._batch.warning[:, _OUT_OF_ROOM, 1] = 0

    def _publish_bodies(self, worlds: np.ndarray | slice) -> None:
        for destination, source in self._poses:
            destination[worlds] = source[worlds]
        # cvel is (angular, linear) about the centre of mass of the body's whole tree.
        cvel = self._cvel[worlds]
        lever = self._com[worlds] - self._subtree_com[worlds].take(self._tree_roots, axis=1)
        velocity = self.state.body_com_vel_w.numpy()
        for x, y, z in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            swept = cvel[..., y] * lever[..., z] - cvel[..., z] * lever[..., y]
            velocity[worlds, :, x] = cvel[..., 3 + x] + swept
            velocity[worlds, :, 3 + x] = cvel[..., x]
