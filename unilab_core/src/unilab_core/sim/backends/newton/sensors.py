"""A model's own sensors, which Newton's import drops, computed by MuJoCo Warp.

Those of the position and velocity stages run on a second, kinematic copy of the scene, at the
published state. Those of the acceleration stage run on what the solver's last substep left.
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

from unilab_core.contracts.backend import BackendSpec, SimState
from unilab_core.errors import UserError
from unilab_core.masks import assign
from unilab_core.spatial import quat_inv, quat_mul, rotate

Launch = Callable[[Callable[[], None], str], None]
"""Runs a function as the captured graph of that name."""
SolverIds = Mapping[int, Mapping[int, int]]

_ACCELERATION_STAGE = int(mujoco.mjtStage.mjSTAGE_ACC)
_REFUSED = {"clock", "contact", "plugin", "tactile", "user"}
_NEEDS_WHOLE_STAGES = {
    *("jointlimitpos", "jointlimitvel", "tendonlimitpos", "tendonlimitvel"),
    *("geomdist", "geomnormal", "geomfromto", "e_kinetic"),
}
"""They need constraints, collision tests or the mass matrix."""
_COPIED_MASSES = ("body_mass", "body_subtreemass", "body_ipos")


class NewtonSensors:
    """One choice of sensors."""

    def __init__(
        self,
        spec: BackendSpec,
        ids: Sequence[int],
        solver: SolverMuJoCo,
        in_solver: SolverIds,
        state: SimState,
        launch: Launch,
    ) -> None:
        for sensor in ids:
            _check(spec, sensor, in_solver)
        self._solver, self._state, self._launch = solver, state, launch
        host = _with_only(spec, ids)
        kinds = {_kind(host, sensor) for sensor in range(host.nsensor)}
        self._whole_stages = bool(kinds & _NEEDS_WHOLE_STAGES)
        # A frame of the type `body`, and a subtree, are at a centre of mass.
        on_bodies = int(mujoco.mjtObj.mjOBJ_BODY) in (*host.sensor_objtype, *host.sensor_reftype)
        self._feels_masses = on_bodies or bool(kinds & {"e_kinetic", "e_potential"})
        batched = dict.fromkeys((*_COPIED_MASSES, "body_inertia"), spec.num_envs)
        try:
            self._model = mjw.put_model(host, batch_sizes=batched)
        except NotImplementedError as error:
            raise UserError(f"The newton backend cannot give these sensors: {error}") from error
        room = spec.sim.max_contacts, spec.sim.max_constraints
        contacts, constraints = room if self._whole_stages else (1, 1)
        self._data = mjw.make_data(host, spec.num_envs, nconmax=contacts, njmax=constraints)

        device = state.qpos.device
        bodies = in_solver[int(mujoco.mjtObj.mjOBJ_BODY)]
        self._bodies = torch.tensor([bodies[body] for body in range(host.nbody)], device=device)
        self._axes = torch.eye(3, device=device)
        order = [host.sensor(spec.model.sensor(sensor).name) for sensor in ids]
        columns = np.concatenate([sensor.adr + np.arange(sensor.dim[0]) for sensor in order])
        is_late = np.repeat(host.sensor_needstage == _ACCELERATION_STAGE, host.sensor_dim)
        self._columns = torch.tensor(columns, device=device)
        self._is_late = torch.tensor(is_late, device=device)
        self._any_early, self.reads_solver = not is_late.all(), bool(is_late.any())

        self._solver_model = _graft(self._model, host, solver, in_solver)
        self._solver_data = copy.copy(solver.mjw_data)
        self._solver_data.sensordata = wp.zeros_like(self._data.sensordata)
        self._late = wp.to_torch(self._solver_data.sensordata)
        self._early = wp.to_torch(self._data.sensordata)
        if self._model.sensor_rne_postconstraint:
            # Bodies' accelerations must be found inside the step, before velocities move on.
            solver.mjw_model.opt.run_rne_postconstraint = True

    def read(self) -> Tensor:
        if self._any_early:
            if self._feels_masses:
                self._adopt_masses()
            wp.to_torch(self._data.qpos).copy_(self._state.qpos)
            wp.to_torch(self._data.qvel).copy_(self._state.qvel)
            self._launch(self._sense_motion, f"motion {id(self)}")
        return self._late.where(self._is_late, self._early).index_select(1, self._columns)

    def after_step(self, only: Tensor | None = None) -> None:
        """Sense the forces of the last substep, in all envs or `only` in the masked ones."""
        if self.reads_solver:
            before = None if only is None else self._late.clone()
            self._launch(self._sense_forces, f"forces {id(self)}")
            if only is not None and before is not None:
                assign(self._late, ~only, before)

    def _adopt_masses(self) -> None:
        """Take each world's from the solver, whose principal axes may be in another order."""

        def of_solver(name: str) -> Tensor:
            return wp.to_torch(getattr(self._solver.mjw_model, name))[:, self._bodies]

        for name in _COPIED_MASSES:
            wp.to_torch(getattr(self._model, name)).copy_(of_solver(name))
        turn = quat_mul(quat_inv(wp.to_torch(self._model.body_iquat)), of_solver("body_iquat"))
        shares = rotate(turn[..., None, :], self._axes).square()
        inertia = (shares * of_solver("body_inertia")[..., None]).sum(-2)
        wp.to_torch(self._model.body_inertia).copy_(inertia)

    def _sense_motion(self) -> None:
        if self._whole_stages:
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


def _check(spec: BackendSpec, sensor: int, in_solver: SolverIds) -> None:
    model, kind = spec.model, _kind(spec.model, sensor)
    is_late = model.sensor_needstage[sensor] == _ACCELERATION_STAGE
    if kind in _REFUSED:
        reason = f"it has no {kind} sensors"
    elif model.sensor_historyadr[sensor] >= 0:
        reason = "it keeps no history for a sensor's nsample, delay or interval"
    elif is_late and spec.sim.integrator == "rk4":
        reason = f"it has no {kind} sensors with the integrator rk4"
    elif is_late and model.sensor_objid[sensor] not in in_solver.get(
        model.sensor_objtype[sensor], ()
    ):
        reason = "it leaves out what the sensor is on, such as a camera or a visual geom"
    else:
        return
    raise UserError(
        f"The newton backend cannot give the sensor {model.sensor(sensor).name!r}: {reason}. "
        "Use the mujoco backend."
    )


def _with_only(spec: BackendSpec, ids: Sequence[int]) -> mujoco.MjModel:
    """The scene with these sensors and no others, in which nothing collides."""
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


def _graft(donor: Any, host: mujoco.MjModel, solver: SolverMuJoCo, in_solver: SolverIds) -> Any:
    """The solver's model, sharing its arrays, with the donor's sensors on the solver's parts."""
    model = copy.copy(solver.mjw_model)
    for field in dataclasses.fields(donor):
        if field.name.startswith(("sensor_", "nsensor")):
            setattr(model, field.name, getattr(donor, field.name))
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
