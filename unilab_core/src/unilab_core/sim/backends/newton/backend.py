"""The Newton backend. Each operation is one captured Warp graph, on buffers shared with torch."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, cast

import mujoco
import newton
import numpy as np
import torch
import warp as wp
from mujoco_warp import OverflowType
from newton.solvers import SolverMuJoCo
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.masks import maybe_any
from unilab_core.sim.backends.base import Backend, BackendSpec, RayCaster
from unilab_core.sim.backends.newton import kernels
from unilab_core.sim.backends.newton.device import compile_ahead, show_compilation, warp_device
from unilab_core.sim.backends.newton.fields import NEWTON_FIELDS, FieldWriter, change_flags
from unilab_core.sim.backends.newton.importing import (
    check_import,
    import_scene,
    solver_dofs,
    solver_ids,
)
from unilab_core.sim.backends.newton.sensors import NewtonSensors, WarpRays
from unilab_core.sim.model.actuators import SpeedLimit

# Bits of the solver's overflow observable. The two that only mean an iteration limit are harmless.
_BAD_ACCELERATION = int(OverflowType.BADQACC)
_ITERATION_LIMITS = int(OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS)
_FIXED_BUFFER_ADVICE = {
    OverflowType.HFIELD: "Use a coarser height field, or smaller geoms on it.",
    OverflowType.EPA_HORIZON: "Use meshes with fewer vertices, as by their `maxhullvert`.",
}
_KINDS = SolverMuJoCo.ObservableKind


def _build_solver(model: newton.Model, spec: BackendSpec) -> SolverMuJoCo:
    """Build the solver. The options that are not passed here reach it through the model."""
    sim = spec.sim
    try:
        solver = SolverMuJoCo(
            model,
            nconmax=sim.max_contacts,
            njmax=sim.max_constraints,
            iterations=sim.iterations,
            ls_iterations=sim.ls_iterations,
            integrator=sim.integrator,
            cone=sim.cone,
            impratio=sim.impratio,
            enable_multiccd="multiccd" not in sim.disable,  # as in native MuJoCo
        )
    except (NotImplementedError, ValueError) as error:
        raise UserError(f"The newton backend cannot simulate this scene: {error}") from error
    check_import(spec.model, solver.mj_model)
    # The solver would print lines for each env. The scene reports the overflows that matter, once.
    solver.mjw_model.opt.warn_overflow = False
    return solver


class NewtonBackend(Backend):
    """Newton's MuJoCo solver, on CUDA if there is a GPU and otherwise on the CPU."""

    capacity_settings = "env.sim.max_contacts and env.sim.max_constraints"
    variable_fields = NEWTON_FIELDS
    senses_geoms = True

    def __init__(self, spec: BackendSpec) -> None:
        show_compilation()
        self._warp_device = warp_device()
        imported = import_scene(spec, self._warp_device)
        super().__init__(
            spec, torch.device(wp.device_to_torch(self._warp_device)), imported.body_rows
        )
        self._model = model = imported.model
        self._solver = _build_solver(model, spec)
        self._newton_state, self._newton_control = model.state(), model.control()
        self._contacts = newton.Contacts(
            self._solver.get_max_contact_count(), 0, device=self._warp_device
        )
        senses_contacts = spec.contact_pairs or spec.geom_pairs
        kinds = {_KINDS.OVERFLOW, *([_KINDS.CONTACT_F] if senses_contacts else [])}
        self._observed = self._solver.observables(kinds=kinds, contacts=self._contacts)
        self._joints = self._joint_table(spec.model, imported.joint_starts)
        self._pair_of = self._pair_table(spec)
        self._spec, self._imported = spec, imported
        self._sensors: list[NewtonSensors] = []
        self._unstepped, self._stale_forces = torch.ones_like(self.state.diverged), True
        shapes = model.shape_count // self.num_envs
        self._geom_sets = kernels.make_geom_sets(
            spec.geom_pairs,
            len(spec.contact_pairs),
            imported.geom_shapes,
            shapes,
            self._warp_device,
        )
        self._contact_weight = torch.zeros_like(self.state.contact_force_w[..., 0])
        self._mask = torch.zeros(self.num_envs + 1, dtype=torch.bool, device=self.device)
        (self._com,) = self._per_env(model.body_com)
        self._writer = cache(partial(FieldWriter, spec.model, imported, spec.num_envs))
        if "gravity" in spec.sim.disable:
            self.variable_fields = tuple(field for field in NEWTON_FIELDS if field != "opt.gravity")
        self._speed_limits: list[Any] = []
        self._overflow_bits = torch.zeros_like(self.state.overflows)
        self._graphs: dict[str, Any] = {}
        with wp.ScopedDevice(self._warp_device):
            compile_ahead(self._reset_and_step, self._warp_device)
        self._check_kinematics(spec.model)
        self._warm_up(spec.model)

    def step(self, substeps: int) -> None:
        for _ in range(substeps):
            self._launch(self._substep)
        for sensors in self._sensors:
            sensors.after_step()
        self._unstepped.fill_(False)
        self._stale_forces = False

    def commit(self, mask: Tensor) -> None:
        self._mask[:-1] = mask
        self._launch(self._load_coordinates)
        self._stale_forces = True

    def clear(self, mask: Tensor) -> None:
        self._mask[:-1] = mask
        self._launch(self._clear_solver)
        self._unstepped |= mask

    def apply_fields(self, mask: Tensor, fields: Mapping[str, Tensor]) -> None:
        for field, values in fields.items():
            self._writer(field).write(values)
        flags = change_flags(fields)
        self._launch(partial(self._solver.notify_model_changed, flags), f"notify {flags}")

    def limit_speeds(self, limits: Sequence[SpeedLimit]) -> None:
        in_solver = self._solver.mjc_actuator_to_newton_actuator_idx.numpy().tolist()
        addresses = [(each.dof, each.actuator, in_solver.index(each.actuator)) for each in limits]
        self._speed_limits = [
            wp.array(addresses, dtype=wp.int32, device=self._warp_device),
            wp.array([limit.speed for limit in limits], dtype=wp.float32, device=self._warp_device),
        ]

    def ray_caster(self, model: mujoco.MjModel) -> RayCaster:
        return WarpRays(model, self.state.qpos, self._warp_device)

    def vary_rays(self, caster: RayCaster, fields: Mapping[str, Tensor]) -> None:
        cast(WarpRays, caster).vary(fields)

    def sensor_reader(self, ids: Sequence[int]) -> Callable[[], Tensor]:
        spec, solver = self._spec, self._solver
        in_solver = solver_ids(spec.model, self._imported, solver)
        with wp.ScopedDevice(self._warp_device):
            sensors = NewtonSensors(spec, ids, solver, in_solver, self.state, self._launch)
        self._sensors.append(sensors)
        if not sensors.reads_solver:
            return sensors.read
        self._graphs.pop(self._substep.__name__, None)  # the substep may have more to compute
        self._unstepped.fill_(True)
        self._stale_forces = True

        def read() -> Tensor:
            if self._stale_forces and maybe_any(self._unstepped):
                self._sense_unstepped_envs()
            self._stale_forces = False
            return sensors.read()

        return read

    def _sense_unstepped_envs(self) -> None:
        """Take a substep and undo it, since the solver finds forces only by stepping."""
        newton_state, data = self._newton_state, self._solver.mjw_data
        arrays = [
            newton_state.joint_q,
            newton_state.joint_qd,
            newton_state.body_q,
            newton_state.body_qd,
        ]
        arrays += [data.act, data.qacc_warmstart, data.qfrc_actuator, data.qfrc_applied]
        tensors = [*map(wp.to_torch, arrays), *vars(self.state).values()]
        saved = [tensor.clone() for tensor in tensors]
        self._launch(self._substep)
        for sensors in self._sensors:
            sensors.after_step(only=self._unstepped)
        for tensor, before in zip(tensors, saved, strict=True):
            tensor.copy_(before)

    def applied_effort(self) -> Tensor:
        data = self._solver.mjw_data
        effort = wp.to_torch(data.qfrc_actuator) + wp.to_torch(data.qfrc_applied)
        return effort.index_select(1, self._solver_dofs)

    @cached_property
    def _solver_dofs(self) -> Tensor:
        dofs = solver_dofs(self._spec.model, self._imported, self._solver)
        return torch.tensor(dofs, device=self.device)

    def overflow_advice(self) -> str:
        seen = OverflowType(int(np.bitwise_or.reduce(self._overflow_bits.cpu().numpy())))
        advice = [text for bit, text in _FIXED_BUFFER_ADVICE.items() if bit in seen]
        if any(bit not in _FIXED_BUFFER_ADVICE for bit in seen):
            advice.append(super().overflow_advice())
        return " ".join(advice)

    def close(self) -> None:
        self._graphs.clear()

    def _launch(self, record: Callable[[], None], name: str | None = None) -> None:
        """Run `record` and capture it as a graph the first time, and launch that graph later."""
        name = name or record.__name__
        graph = self._graphs.get(name)
        if graph is None:
            with wp.ScopedDevice(self._warp_device):
                wp.synchronize_device()
                record()
                wp.synchronize_device()
                with wp.ScopedCapture() as capture:
                    record()
            self._graphs[name] = capture.graph
        else:
            stream = wp.stream_from_torch(self.device) if self._warp_device.is_cuda else None
            wp.capture_launch(graph, stream=stream)

    def _substep(self) -> None:
        newton_state, state, control = self._newton_state, self.state, self.control
        q, qd, joint_f = self._per_env(
            newton_state.joint_q, newton_state.joint_qd, self._newton_control.joint_f
        )
        self._run_per_joint(
            kernels.efforts_to_newton, self._joints, self._com, q, control.joint_effort, joint_f
        )
        wp.copy(
            newton_state.body_f, wp.from_torch(control.body_wrench_w.view(-1, 6), wp.spatial_vector)
        )
        if control.ctrl.numel():
            wp.copy(self._newton_control.mujoco.ctrl, wp.from_torch(control.ctrl.view(-1)))
        if self._speed_limits:
            self._narrow_force_ranges()
        self._solver.step(
            newton_state,
            newton_state,
            self._newton_control,
            self._contacts,
            self.dt,
            observables=self._observed,
        )
        if self._contact_weight.numel():
            self._sense_contacts()
        outputs = state.qpos, state.qvel, state.diverged
        self._run_per_joint(kernels.from_newton, self._joints, self._com, q, qd, *outputs)
        bits = _BAD_ACCELERATION, ~(_BAD_ACCELERATION | _ITERATION_LIMITS)
        faults = (
            self._observed.overflow,
            *bits,
            state.diverged,
            state.overflows,
            self._overflow_bits,
        )
        _run(kernels.record_faults, self.num_envs, *faults)
        self._publish_bodies()

    def _narrow_force_ranges(self) -> None:
        """Apply the torque-speed curves to the solver's copy. The model keeps the stall ranges."""
        (at_stall,) = self._per_env(self._model.mujoco.actuator_forcerange)
        arrays = self.state.qvel, at_stall, self._solver.mjw_model.actuator_forcerange
        motors = self.num_envs, len(self._speed_limits[0])
        _run(kernels.narrow_force_ranges, motors, *self._speed_limits, *arrays)

    def _sense_contacts(self) -> None:
        """Sum the contacts. Their points belong to the old poses, so publish bodies afterwards."""
        contacts, state = self._contacts, self.state
        force = wp.from_torch(state.contact_force_w, wp.vec3)
        moment = wp.from_torch(state.contact_pos_w, wp.vec3)
        weight = wp.from_torch(self._contact_weight)
        for total in (force, moment, weight):
            total.zero_()
        found = (
            contacts.rigid_contact_count,
            contacts.rigid_contact_shape0,
            contacts.rigid_contact_shape1,
            contacts.rigid_contact_point0,
            contacts.rigid_contact_point1,
            self._observed.contact_f,
            self._model.shape_body,
            state.body_pos_w.flatten(0, 1),
            state.body_quat_w.flatten(0, 1),
        )
        sides, totals = (contacts.rigid_contact_max, 2), (force, moment, weight)
        if self._spec.contact_pairs:
            _run(kernels.sum_contacts, sides, *found, self._pair_of, *totals)
        if self._spec.geom_pairs:
            _run(kernels.sum_geom_contacts, sides, *found, self._geom_sets, *totals)
        _run(kernels.normalize_contacts, weight.shape, weight, moment)

    def _load_coordinates(self) -> None:
        newton_state, state = self._newton_state, self.state
        native = self._per_env(newton_state.joint_q, newton_state.joint_qd)
        self._run_per_joint(
            kernels.to_newton, self._mask, self._joints, self._com, state.qpos, state.qvel, *native
        )
        newton.eval_fk(self._model, newton_state.joint_q, newton_state.joint_qd, newton_state)
        self._publish_bodies()

    def _clear_solver(self) -> None:
        self._solver.reset(self._newton_state, wp.from_torch(self._mask), flags=0)
        data = self._solver.mjw_data
        efforts = data.qfrc_actuator, data.qfrc_applied
        _run(kernels.clear_efforts, data.qfrc_actuator.shape, self._mask, *efforts)

    def _publish_bodies(self) -> None:
        newton_state, state = self._newton_state, self.state
        published = (state.body_pos_w, state.body_quat_w, state.body_com_vel_w)
        flat = (tensor.flatten(0, 1) for tensor in published)
        _run(
            kernels.publish_bodies,
            self._model.body_count,
            newton_state.body_q,
            newton_state.body_qd,
            *flat,
        )

    def _run_per_joint(self, kernel: Any, *arguments: Any) -> None:
        _run(kernel, (self.num_envs, len(self._joints)), *arguments)

    def _per_env(self, *arrays: Any) -> list[Any]:
        return [array.reshape((self.num_envs, -1)) for array in arrays]

    def _joint_table(self, source: mujoco.MjModel, starts: list[tuple[int, int]]) -> Any:
        joints = [kernels.Joint() for _ in range(source.njnt)]
        for index, joint in enumerate(joints):
            joint.kind, joint.dof = source.jnt_type[index], source.jnt_dofadr[index]
            joint.coordinate = source.jnt_qposadr[index]
            joint.q_start, joint.qd_start = starts[index]
            joint.body = self.body_rows[source.jnt_bodyid[index]]
            joint.reference = source.qpos0[source.jnt_qposadr[index]]
        return wp.array(joints, dtype=kernels.Joint, device=self._warp_device)

    def _pair_table(self, spec: BackendSpec) -> Any:
        rows = self.body_rows
        table = np.full((len(rows), len(rows) + 1), -1, np.int32)
        for index, (body, other) in enumerate(spec.contact_pairs):
            table[rows[body], -1 if other is None else rows[other]] = index
        return wp.array(table, device=self._warp_device)

    def _reset_and_step(self) -> None:
        self._clear_solver()
        self._load_coordinates()
        self._substep()

    def _warm_up(self, source: mujoco.MjModel) -> None:
        """Compile now, while a signal can stop the program. Training handles one between steps."""
        all_envs = torch.ones_like(self.state.diverged)
        self.state.qpos.copy_(torch.from_numpy(source.qpos0))
        self.commit(all_envs)
        with wp.ScopedDevice(self._warp_device):
            wp.synchronize_device()
            self._substep()
            wp.synchronize_device()
        self.clear(all_envs)
        for tensor in (*vars(self.state).values(), self._overflow_bits):
            tensor.zero_()

    def _check_kinematics(self, source: mujoco.MjModel) -> None:
        """Refuse a scene whose kinematics Newton gets wrong by merging or reordering joints."""
        data = mujoco.MjData(source)
        mujoco.mj_integratePos(source, data.qpos, np.linspace(0.1, 0.5, source.nv), 1.0)
        mujoco.mj_kinematics(source, data)
        self.state.qpos.copy_(torch.from_numpy(data.qpos))
        self.commit(torch.ones_like(self.state.diverged))
        pos, quat = (t[0].cpu().numpy() for t in (self.state.body_pos_w, self.state.body_quat_w))
        for body, row in self.body_rows.items():
            aligned = abs(quat[row] @ data.xquat[body]) > 1 - 1e-5
            if not (aligned and np.allclose(pos[row], data.xpos[body], atol=1e-3)):
                raise UserError(
                    f"Newton moves the body {source.body(body).name} differently from MuJoCo. "
                    "Give each of its joints a body of its own."
                )


def _run(kernel: Any, dim: Any, *arguments: Any) -> None:
    inputs = [wp.from_torch(item) if isinstance(item, Tensor) else item for item in arguments]
    wp.launch(kernel, dim, inputs)
