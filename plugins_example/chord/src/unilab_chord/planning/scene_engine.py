"""Plays schedules on a backend of the task's, such as Newton with its thousands of worlds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab_chord.hands.rig import WRIST_EFFORT
from unilab_chord.physics.surfaces import FRICTION
from unilab_chord.planning import steering
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Engine, Outcome, Referee, Rollouts, Targets
from unilab_chord.planning.schedule import Schedule
from unilab_chord.planning.worlds import World, object_starts
from unilab_chord.scene import SIM, SUBSTEPS, body_name, build_scene
from unilab_core.sim import Scene
from unilab_core.spatial import quat_from_rotvec, quat_inv, quat_mul, quat_to_rotvec, rotate


@dataclass
class _Request:
    schedules: Sequence[Schedule]
    worlds: Sequence[World]
    rollouts: Rollouts | None = None


class _Inputs(NamedTuple):
    """`Targets` on the device, (T, worlds, H, ...)."""

    wrists: Tensor
    motors: Tensor
    velocity: Tensor
    gains: Tensor
    body: Tensor
    wanted: Tensor


class SceneEngine(Engine):
    """For floating hands. Every world is stepped to the end, and the host reads it only then.

    A few worlds take as long as all, so requests are gathered until one of them is waited for.
    """

    def __init__(self, problem: Problem, backend: str, worlds: int) -> None:
        rig, reference = problem.rig, problem.reference
        cfg = build_scene(rig, [reference], assisted=False, detailed=False)
        self.scene = scene = Scene(replace(cfg, sensors={}), SIM, worlds, backend)
        self.most_worlds, self._problem, self._referee = worlds, problem, Referee(problem)
        hands, objects = scene["hands"], scene["objects"]
        self._slides, self._balls = hands.joints(rig.slides), hands.ball_joints(rig.balls)
        self._fingers, self._servos = hands.joints(rig.fingers), hands.actuators(rig.servos)
        self._palms, self._bodies = hands.bodies(rig.palms), objects.bodies()
        self._roots = [objects.free_joint(body_name(root)) for root in range(reference.roots)]
        self._hinge = objects.joints()
        self._most_correction = self._floats(steering.MOST)
        self._waiting: list[_Request] = []

    def submit(
        self, schedules: Sequence[Schedule], worlds: Sequence[World]
    ) -> Callable[[], Rollouts]:
        if sum(len(request.worlds) for request in self._waiting) + len(worlds) > self.most_worlds:
            self._run_waiting()
        self._waiting.append(request := _Request(schedules, worlds))
        return partial(self._rollouts_of, request)

    def cancel(self) -> None:
        self._waiting.clear()

    def close(self) -> None:
        self.scene.close()

    def _rollouts_of(self, request: _Request) -> Rollouts:
        if request.rollouts is None:
            self._run_waiting()
        assert request.rollouts is not None
        return request.rollouts

    def _run_waiting(self) -> None:
        requests, self._waiting = self._waiting, []
        schedules = [schedule for request in requests for schedule in request.schedules]
        worlds = [world for request in requests for world in request.worlds]
        firsts = np.cumsum([0, *(len(request.worlds) for request in requests)])
        inputs = self._start(schedules, worlds)
        tables = self._play(inputs, torch.tensor(firsts[:-1], device=self.scene.device))
        *outcome, corrections, qpos, qvel = (
            table[:, : len(worlds)].double().nan_to_num(0, 0, 0).cpu().numpy().swapaxes(0, 1)
            for table in tables
        )
        self.scene.warn_of_overflow()
        palms, bodies, hinge, diverged = outcome
        length = len(self._problem.frames)
        frames, failure = self._referee.first_failures(
            slice(0, length), Outcome(palms, bodies, hinge, diverged > 0)
        )
        frames[failure < 0] = length
        for index, request in enumerate(requests):
            ours = slice(firsts[index], firsts[index + 1])
            qvel[index, frames[ours.start] + 1 :] = 0  # or a plan would keep a wreck's speeds
            request.rollouts = Rollouts(
                frames[ours],
                failure[ours],
                bodies[ours],
                corrections[ours],
                qpos[index],
                qvel[index],
            )

    def _start(self, schedules: Sequence[Schedule], worlds: Sequence[World]) -> _Inputs:
        scene, rig = self.scene, self._problem.rig
        # The worlds that nobody asked for repeat the last one.
        rows = torch.arange(scene.num_envs, device=scene.device).clamp_max(len(worlds) - 1)

        def each(values: object) -> Tensor:
            return self._floats(values)[rows]

        scene.reset()
        self._bodies.scale_mass(each([[world.mass] for world in worlds]))
        friction = each([[FRICTION * world.friction] for world in worlds])
        for entity in scene.entities.values():
            entity.geoms().set_friction(friction)
        starts = object_starts(self._problem.reference, worlds)
        *poses, hinge = each(starts).tensor_split([7 * (i + 1) for i in range(len(self._roots))], 1)
        for root, pose in zip(self._roots, poses, strict=True):
            root.write_pose_w(pose[:, :3], pose[:, 3:])
        self._hinge.write_pos(hinge)
        hands = each([schedule.poses[0] for schedule in schedules])
        self._slides.write_pos(hands[..., :3].flatten(1))
        self._balls.write_quat(hands[..., 3:7])
        self._fingers.write_pos(hands[..., 7:].flatten(1))
        drive, *others = Targets.of(self._problem, schedules, starts)
        tables = drive[..., :7], rig.motor_positions(drive[..., 7:]), *others
        inputs = _Inputs._make(each(table).transpose(0, 1) for table in tables)
        return inputs._replace(body=inputs.body.long().unsqueeze(-1))

    def _play(self, inputs: _Inputs, watched: Tensor) -> list[Tensor]:
        """An `Outcome`'s tables, the corrections, and the `watched` worlds' coordinates, (T, ...).

        Nothing here waits for the device.
        """
        scene, rig_gains, records = self.scene, self._problem.rig.gains, []
        correction, bodies = torch.zeros_like(inputs.velocity[0]), self._body_poses()
        for wrists, motors, velocity, gains, body, wanted in zip(*inputs, strict=True):
            correction = self._corrected(correction, bodies.take_along_dim(body, 1), wanted, gains)
            turn, pivot = quat_from_rotvec(correction[..., 3:]), wanted[..., :3]
            pos = pivot + correction[..., :3] + rotate(turn, wrists[..., :3] - pivot)
            lead = velocity[..., :3] * (rig_gains.linear_kd / rig_gains.linear_kp)
            self._slides.set_ctrl((pos + lead).flatten(1))
            self._servos.set_ctrl(motors.flatten(1))
            before = scene.state.qpos[watched], scene.state.qvel[watched]
            quat, ahead = quat_mul(turn, wrists[..., 3:]), velocity[..., 3:] * rig_gains.angular_kd
            scene.step(SUBSTEPS, partial(self._turn_wrists, quat, ahead))
            bodies = self._body_poses()
            outcome = self._palms.pos_w, bodies, self._hinge.pos, scene.state.diverged.clone()
            records.append((*outcome, correction, *before))
        return [torch.stack(column) for column in zip(*records, strict=True)]

    def _corrected(self, correction: Tensor, body: Tensor, wanted: Tensor, gains: Tensor) -> Tensor:
        """`steering.corrected`, on the device."""
        turn = quat_to_rotvec(quat_mul(wanted[..., 3:], quat_inv(body[..., 3:])))
        error = torch.cat([wanted[..., :3] - body[..., :3], turn], -1).nan_to_num()
        correction = (1 - gains[..., 1:]) * correction + gains[..., :1] * error
        return correction.clamp(-self._most_correction, self._most_correction)

    def _turn_wrists(self, quat: Tensor, torque_ahead: Tensor) -> None:
        error_b = quat_to_rotvec(quat_mul(quat_inv(self._balls.quat), quat))
        torque_b = self._problem.rig.gains.angular_kp * error_b + torque_ahead
        self._balls.set_torque_b(torque_b.clamp(-WRIST_EFFORT, WRIST_EFFORT))

    def _body_poses(self) -> Tensor:
        return torch.cat([self._bodies.pos_w, self._bodies.quat_w], -1)

    def _floats(self, values: object) -> Tensor:
        return torch.tensor(np.asarray(values, np.float32), device=self.scene.device)
