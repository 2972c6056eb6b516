"""Sensors and rays, which Newton's import drops, computed with MuJoCo Warp.

Sensors of the position and velocity stages run on a second, kinematic copy of the scene, at the
published state. Those of the acceleration stage run on the data that the last substep left.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from newton.solvers import SolverMuJoCo
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.masks import assign
from unilab_core.sim.backends.base import BackendSpec, SimState
from unilab_core.spatial import quat_inv, quat_mul, rotate

_Launch = Callable[[Callable[[], None], str], None]
"""A function that runs another as the captured graph of a given name."""
_SolverIds = Mapping[int, Mapping[int, int]]

_ACCELERATION_STAGE = int(mujoco.mjtStage.mjSTAGE_ACC)
_UNSUPPORTED = {"clock", "contact", "plugin", "tactile", "user"}
_NEEDS_FULL_STAGES = {
    *("jointlimitpos", "jointlimitvel", "tendonlimitpos", "tendonlimitvel"),
    *("geomdist", "geomnormal", "geomfromto", "e_kinetic"),
}
"""The sensor types that need constraints, collision tests or the mass matrix."""
_COPIED_MASSES = ("body_mass", "body_subtreemass", "body_ipos")

_GROUP_0 = wp.types.vector(6, float)(1, 0, 0, 0, 0, 0)


class NewtonSensors:
    """Computes one selection of the model's sensors."""

    def __init__(
        self,
        spec: BackendSpec,
        ids: Sequence[int],
        solver: SolverMuJoCo,
        in_solver: _SolverIds,
        state: SimState,
        launch: _Launch,
    ) -> None:
        for sensor in ids:
            _check_sensor(spec, sensor, in_solver)
        self._solver, self._state, self._launch = solver, state, launch
        host = _model_with_sensors(spec, ids)
        kinds = {_kind(host, sensor) for sensor in range(host.nsensor)}
        self._full_stages = bool(kinds & _NEEDS_FULL_STAGES)
        # A frame of the type `body`, and a subtree, are at a centre of mass.
        on_bodies = int(mujoco.mjtObj.mjOBJ_BODY) in (*host.sensor_objtype, *host.sensor_reftype)
        self._needs_masses = on_bodies or bool(kinds & {"e_kinetic", "e_potential"})
        batched = dict.fromkeys((*_COPIED_MASSES, "body_inertia"), spec.num_envs)
        try:
            self._model = mjw.put_model(host, batch_sizes=batched)
        except NotImplementedError as error:
            raise UserError(f"The newton backend cannot give these sensors: {error}") from error
        capacity = spec.sim.max_contacts, spec.sim.max_constraints
        contacts, constraints = capacity if self._full_stages else (1, 1)
        self._data = mjw.make_data(host, spec.num_envs, nconmax=contacts, njmax=constraints)

        device = state.qpos.device
        bodies = in_solver[int(mujoco.mjtObj.mjOBJ_BODY)]
        self._bodies = torch.tensor([bodies[body] for body in range(host.nbody)], device=device)
        self._axes = torch.eye(3, device=device)
        order = [host.sensor(spec.model.sensor(sensor).name) for sensor in ids]
        columns = np.concatenate([sensor.adr + np.arange(sensor.dim[0]) for sensor in order])
        is_force = np.repeat(host.sensor_needstage == _ACCELERATION_STAGE, host.sensor_dim)
        self._columns = torch.tensor(columns, device=device)
        self._is_force = torch.tensor(is_force, device=device)
        self._has_motion_sensors, self.reads_solver = not is_force.all(), bool(is_force.any())

        self._solver_model = _solver_model_with_sensors(self._model, host, solver, in_solver)
        self._solver_data = copy.copy(solver.mjw_data)
        self._solver_data.sensordata = wp.zeros_like(self._data.sensordata)
        self._force_data = wp.to_torch(self._solver_data.sensordata)
        self._motion_data = wp.to_torch(self._data.sensordata)
        if self._model.sensor_rne_postconstraint:
            # Bodies' accelerations must be found inside the step, before velocities change.
            solver.mjw_model.opt.run_rne_postconstraint = True

    def read(self) -> Tensor:
        if self._has_motion_sensors:
            if self._needs_masses:
                self._copy_masses()
            wp.to_torch(self._data.qpos).copy_(self._state.qpos)
            wp.to_torch(self._data.qvel).copy_(self._state.qvel)
            self._launch(self._sense_motion, f"motion {id(self)}")
        return self._force_data.where(self._is_force, self._motion_data).index_select(
            1, self._columns
        )

    def after_step(self, only: Tensor | None = None) -> None:
        """Compute the last substep's force sensors, in all envs or `only` in the masked ones."""
        if self.reads_solver:
            before = None if only is None else self._force_data.clone()
            self._launch(self._sense_forces, f"forces {id(self)}")
            if only is not None and before is not None:
                assign(self._force_data, ~only, before)

    def _copy_masses(self) -> None:
        """Copy each env's inertias from the solver, which may reorder the principal axes."""

        def of_solver(name: str) -> Tensor:
            return wp.to_torch(getattr(self._solver.mjw_model, name))[:, self._bodies]

        for name in _COPIED_MASSES:
            wp.to_torch(getattr(self._model, name)).copy_(of_solver(name))
        rotation = quat_mul(quat_inv(wp.to_torch(self._model.body_iquat)), of_solver("body_iquat"))
        weights = rotate(rotation[..., None, :], self._axes).square()
        inertia = (weights * of_solver("body_inertia")[..., None]).sum(-2)
        wp.to_torch(self._model.body_inertia).copy_(inertia)

    def _sense_motion(self) -> None:
        if self._full_stages:
            stages = [mjw.step1]
        else:
            stages = [mjw.fwd_kinematics, mjw.transmission, mjw.sensor_pos]
            stages += [mjw.fwd_velocity, mjw.sensor_vel]
        for stage in stages:
            stage(self._model, self._data)

    def _sense_forces(self) -> None:
        self._solver_data.sensordata.zero_()
        mjw.sensor_acc(self._solver_model, self._solver_data, skip_rne_postconstraint=True)


def _kind(model: mujoco.MjModel, sensor: int) -> str:
    return mujoco.mjtSensor(model.sensor_type[sensor]).name.removeprefix("mjSENS_").lower()


def _check_sensor(spec: BackendSpec, sensor: int, in_solver: _SolverIds) -> None:
    model, kind = spec.model, _kind(spec.model, sensor)
    is_force = model.sensor_needstage[sensor] == _ACCELERATION_STAGE
    if kind in _UNSUPPORTED:
        reason = f"it has no {kind} sensors"
    elif model.sensor_historyadr[sensor] >= 0:
        reason = "it keeps no history for a sensor's nsample, delay or interval"
    elif is_force and spec.sim.integrator == "rk4":
        reason = f"it has no {kind} sensors with the integrator rk4"
    elif is_force and model.sensor_objid[sensor] not in in_solver.get(
        model.sensor_objtype[sensor], ()
    ):
        reason = "it leaves out what the sensor is on, such as a camera or a visual geom"
    else:
        return
    raise UserError(
        f"The newton backend cannot give the sensor {model.sensor(sensor).name!r}: {reason}. "
        "Use the mujoco backend."
    )


def _model_with_sensors(spec: BackendSpec, ids: Sequence[int]) -> mujoco.MjModel:
    """Compile the scene with only these sensors, and with collisions turned off."""
    mjspec = spec.mjspec.copy()
    wanted = {spec.model.sensor(sensor).name for sensor in ids}
    for sensor in list(mjspec.sensors):
        if sensor.name not in wanted:
            mjspec.delete(sensor)
    for pair in list(mjspec.pairs):
        mjspec.delete(pair)
    model = mjspec.compile()
    model.geom_contype[:] = model.geom_conaffinity[:] = 0
    return model


def _solver_model_with_sensors(
    sensor_model: Any, host: mujoco.MjModel, solver: SolverMuJoCo, in_solver: _SolverIds
) -> Any:
    """Return a shallow copy of the solver's model, with the sensors moved to the solver's IDs."""
    model = copy.copy(solver.mjw_model)
    for field in dataclasses.fields(sensor_model):
        if field.name.startswith(("sensor_", "nsensor")):
            setattr(model, field.name, getattr(sensor_model, field.name))
    parts = zip(host.sensor_objtype, host.sensor_objid, strict=True)
    targets = [in_solver.get(kind, {}).get(part, -1) for kind, part in parts]
    model.sensor_objid = wp.array(targets, dtype=wp.int32)
    # A touch sensor's zone is its site's shape, which Newton may have changed.
    shapes, sizes = solver.mj_model.site_type.copy(), solver.mj_model.site_size.copy()
    for site, own in in_solver[int(mujoco.mjtObj.mjOBJ_SITE)].items():
        shapes[own], sizes[own] = host.site_type[site], host.site_size[site]
    model.site_type = wp.array(shapes, dtype=wp.int32)
    model.site_size = wp.array(sizes, dtype=wp.vec3)
    return model


class WarpRays:
    """Casts rays against MuJoCo's own model, since the solver's lacks geoms that never collide."""

    def __init__(self, model: mujoco.MjModel, qpos: Tensor, device: wp.Device) -> None:
        self._qpos, self._device = qpos, device
        try:
            with wp.ScopedDevice(device):
                self._model = mjw.put_model(model)
                self._data = mjw.make_data(model, nworld=len(qpos), nconmax=1, njmax=1)
        except (NotImplementedError, ValueError) as error:
            raise UserError(f"The newton backend cannot cast rays here: {error}") from error

    def vary(self, fields: Mapping[str, Tensor]) -> None:
        """Update `geom_size`, the only field that affects rays and that Newton can vary."""
        self._model.geom_size = wp.from_torch(fields["geom_size"].contiguous(), wp.vec3)

    def __call__(self, origins: Tensor, directions: Tensor) -> Tensor:
        lengths = origins.new_empty(origins.shape[:2])
        geoms, normals = (
            torch.empty_like(lengths, dtype=torch.int32),
            origins.new_empty(origins.shape),
        )
        origins, directions = origins.contiguous(), directions.contiguous()
        no_body = torch.full_like(geoms[0], -1)
        stream = wp.stream_from_torch(origins.device) if self._device.is_cuda else None
        with wp.ScopedDevice(self._device), wp.ScopedStream(stream):
            wp.copy(self._data.qpos, wp.from_torch(self._qpos))
            mjw.kinematics(self._model, self._data)
            mjw.rays(
                self._model,
                self._data,
                pnt=wp.from_torch(origins, wp.vec3),
                vec=wp.from_torch(directions, wp.vec3),
                geomgroup=_GROUP_0,
                flg_static=True,
                bodyexclude=wp.from_torch(no_body),
                dist=wp.from_torch(lengths),
                geomid=wp.from_torch(geoms),
                normal=wp.from_torch(normals, wp.vec3),
            )
        return lengths
