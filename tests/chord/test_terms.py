"""Observations and rewards, against plain MuJoCo, hand arithmetic and the manual's tables."""

import math
import re

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from support import ROOT, close
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.mdp.playback import ClipPlayback
from unilab_core import Setup, TermContext, make
from unilab_core.managers.context import Commands
from unilab_core.sim import Scene
from unilab_core.tasks import configure

SIDES = ("right", "left")


def started(preset="default", mode="eval", **task):
    settings = {"num_envs": 2, "mode": mode, "threads": 1}
    task = {"plan": False, "reference": "two_objects", "end_frame": 6, **task}
    env = make("chord_bimanual", {"env": settings, "task": task}, preset=preset)
    env.reset()
    return env


def hold(env, value, steps=1):
    for _ in range(steps):
        state = env.step(torch.full((env.num_envs, env.action_size), value))
    return state


def observed(env, env_index=0):
    """The critic's values by term."""
    terms = env.describe()["observations"]["critic"]
    values = env.state.obs["critic"][env_index].split([term["size"] for term in terms])
    return {term["name"]: value.numpy() for term, value in zip(terms, values, strict=True)}


def reward_terms(env):
    return {name: values[0] for name, values in env.state.info["reward_terms"].items()}


def in_plain_mujoco(env):
    model, state = env.scene.model, env.scene.state
    data = mujoco.MjData(model)
    data.qpos, data.qvel = state.qpos[0], state.qvel[0]
    mujoco.mj_forward(model, data)
    return model, data


def turn(quat):
    return Rotation.from_quat(np.asarray(quat), scalar_first=True)


def com_velocity_w(model, data, body):
    """Linear, then angular."""
    velocity = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_BODY, body.id, velocity, 0)
    return np.array([velocity[3:], velocity[:3]])


def reference_now(env):
    return env.runtime.command("playback", ClipPlayback).now


@pytest.fixture(scope="module")
def carrying():
    """Each hand has lifted and turned its block, and has just been knocked off the reference."""
    env = started(end_frame=None)
    hold(env, 0.0, 55)
    hold(env, 0.1)
    return env


def test_the_hands_observations_are_plain_mujocos(carrying):
    (model, data), seen, now = (
        in_plain_mujoco(carrying),
        observed(carrying),
        reference_now(carrying),
    )
    for hand, side in enumerate(SIDES):
        own = {name: values.reshape(2, -1)[hand] for name, values in seen.items()}
        palm = data.body(f"hands/{side}_{SHARPA.palm}")
        to_palm = turn(palm.xquat).inv()
        close(own["wrist_pos"], palm.xpos)
        close(own["wrist_quat"], palm.xquat * np.sign(palm.xquat[0]))
        close(own["wrist_vel_b"], to_palm.apply(com_velocity_w(model, data, palm)).ravel())
        offset, rest_of_turn = np.split(own["wrist_goal_b"], [3])
        close(offset, to_palm.apply(now.wrist_pos[0, hand].numpy() - palm.xpos))
        close(turn(rest_of_turn).as_matrix(), (to_palm * turn(now.wrist_quat[0, hand])).as_matrix())

        joints = [model.joint(f"hands/{side}_{name}") for name in SHARPA.joints]
        angles = np.concatenate([data.joint(joint.id).qpos for joint in joints])
        lower, upper = np.transpose([joint.range for joint in joints])
        close(own["finger_pos"], (2 * angles - lower - upper) / (upper - lower))
        close(own["finger_vel"], np.concatenate([data.joint(joint.id).qvel for joint in joints]))
        close(own["finger_goal"], now.finger_pos[0, hand].numpy() - angles)


def test_the_objects_observations_are_plain_mujocos(carrying):
    (model, data), seen, now = (
        in_plain_mujoco(carrying),
        observed(carrying),
        reference_now(carrying),
    )
    offsets, turns = (
        seen["object_goal_b"][:6].reshape(2, 3),
        seen["object_goal_b"][6:].reshape(2, 4),
    )
    for index in range(2):
        body = data.body(f"objects/body_{index}")
        to_body = turn(body.xquat).inv()
        close(seen["object_pos"].reshape(2, 3)[index], body.xpos)
        close(seen["object_quat"].reshape(2, 4)[index], body.xquat)
        close(seen["object_vel_w"].reshape(2, 2, 3)[index], com_velocity_w(model, data, body))
        close(offsets[index], to_body.apply(now.object_pos[0, index].numpy() - body.xpos))
        close(
            turn(turns[index]).as_matrix(), (to_body * turn(now.object_quat[0, index])).as_matrix()
        )


def test_contacts_come_left_hand_first_and_push_into_the_block(carrying):
    _, data = in_plain_mujoco(carrying)
    contacts = observed(carrying)["contacts_b"].reshape(2, 2, 2, 17, 3)
    blocks = np.array([data.body(f"objects/body_{index}").xpos for index in range(2)])
    for side, (points, directions) in zip(("left", "right"), contacts, strict=True):
        palm = data.body(f"hands/{side}_{SHARPA.palm}")
        held = np.linalg.norm(blocks - palm.xpos, axis=1).argmin()
        touching = directions[held].any(-1)
        assert touching.sum() >= 2
        assert not directions[1 - held].any()
        assert not points[held, ~touching].any()
        close(np.linalg.norm(directions[held, touching], axis=1), 1)
        to_centre = turn(palm.xquat).inv().apply(blocks[held] - palm.xpos) - points[held, touching]
        assert np.linalg.norm(to_centre, axis=1).max() < 0.06
        assert (to_centre * directions[held, touching]).sum() > 0


def stretched(action, scale, clip):
    return action / (1 - abs(action) + abs(action) * 0.7 * scale / clip)


def test_the_offset_follows_the_action_through_its_filter():
    env, asked = started(grip=0), 0.05 * stretched(0.2, 0.05, 0.2)
    for share in (0.7, 0.7 + 0.3 * 0.7, 0.7 + 0.3 * 0.91):
        recorded = reference_now(env).wrist_pos[0, 0].numpy()
        hold(env, 0.2)
        close(observed(env)["last_targets"][:3] - recorded, share * asked, 1e-6)


def test_a_reset_clears_the_offset_of_its_own_env_only():
    env = started(grip=0)
    hold(env, 0.2)
    env.reset([0])
    assert not observed(env, 0)["last_action"].any()
    close(observed(env, 0)["last_targets"], np.tile(np.eye(29)[3], 2))
    recorded = reference_now(env).wrist_pos[:, 0].numpy()
    hold(env, 0.0)
    faded = 0.3 * 0.7 * 0.05 * stretched(0.2, 0.05, 0.2)
    for env_index, offset in enumerate([0, faded]):
        close(observed(env, env_index)["last_targets"][:3] - recorded[env_index], offset, 1e-6)


def test_the_action_is_charged_for_its_size_and_its_change():
    env = started()
    hold(env, 0.2)
    hold(env, 0.1)
    # Two hands have 6 values of position, and 50 of rotation and fingers.
    counts, scales, clips = np.array([6, 50]), np.array([0.05, 0.15]), np.array([0.2, 1.0])
    first, second = (stretched(action, scales, clips) for action in (0.2, 0.1))
    close(reward_terms(env)["action_size"], counts @ second**2)
    close(reward_terms(env)["action_rate"], counts @ (second - first) ** 2)


def test_the_tracking_rewards_are_those_of_plain_mujocos_poses():
    env = started()
    hold(env, 0.1, 3)
    aimed_at = reference_now(env)
    hold(env, 0.1)
    _, data = in_plain_mujoco(env)
    blocks = [data.body(f"objects/body_{index}").xpos for index in range(2)]
    distances = np.linalg.norm(blocks - aimed_at.object_pos[0].numpy(), axis=1)
    close(reward_terms(env)["object_position"], np.exp(-distances / 0.04).mean())
    angles = [[data.joint(f"hands/{s}_{name}").qpos[0] for name in SHARPA.joints] for s in SIDES]
    errors = np.linalg.norm(angles - aimed_at.finger_pos[0].numpy(), axis=1)
    close(reward_terms(env)["finger_joints"], np.exp(-errors).mean())


@pytest.mark.parametrize(("preset", "mode"), [("default", "eval"), ("assisted", "train")])
def test_nothing_is_looked_up_by_name_while_stepping(preset, mode, monkeypatch):
    env = started(preset, mode, reference="open_lid", disturbance=1)

    def refusing(look_up):
        def checked(self, name):
            assert not isinstance(name, str), f"{name} was looked up"
            return look_up(self, name)

        return checked

    for owner, method in (
        (Commands, "__getitem__"),
        (Scene, "__getitem__"),
        (Scene, "sensor"),
    ):
        monkeypatch.setattr(owner, method, refusing(getattr(owner, method)))
    monkeypatch.delattr(TermContext, "command")
    monkeypatch.delattr(TermContext, "action")
    env.update_curriculum(0)
    env.reset()
    assert hold(env, 0.1).reward.isfinite().all()
    assert len(env.overlays()) == 4


def manual_table(heading):
    """Each row's other cells, by the name in its first."""
    page = (ROOT / "docs/chord.md").read_text(encoding="utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.M)
    return {name: cells.split(" | ") for name, cells in rows}


def size_of(formula, **symbols):
    """Of a product of numbers, symbols and bracketed sums."""
    factors = (factor.strip("()").split(" + ") for factor in formula.split("·"))
    return math.prod(sum(int(symbols.get(term, term)) for term in terms) for terms in factors)


@pytest.mark.parametrize(("reference", "bodies"), [("lift_and_turn", 1), ("two_objects", 2)])
def test_the_manual_lists_the_observations(reference, bodies):
    table, groups = manual_table("Observations"), started(reference=reference).describe()
    for group, readers in {"actor": ["both"], "critic": ["both", "critic"]}.items():
        listed = [
            (name, size_of(size, H=2, J=22, M=22, L=17, B=bodies))
            for name, (size, _, seen_by) in table.items()
            if seen_by in readers
        ]
        assert listed == [(term["name"], term["size"]) for term in groups["observations"][group]]


def test_the_manual_lists_the_rewards(carrying):
    table = manual_table("Rewards")
    assert [*table, "object_margin"] == list(reward_terms(carrying))
    listed = {name: float(weight.replace("−", "-")) for name, (_, weight) in table.items()}
    weights = configure(Setup, "chord_bimanual", "planned").task.reward_weights
    assert listed | {"object_margin": 0, "fingertip_slip": 0} == dict(weights)
