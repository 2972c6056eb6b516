"""Names in a term's parameters become the objects that its annotations ask for."""

from __future__ import annotations

import subprocess
import sys
from functools import partial
from typing import TYPE_CHECKING

import pytest
import torch

from core import scenes
from unilab_core import EnvCfg, ManagerEnvCfg, ManagerRLEnv, UserError, hookimpl, make, mdp, plugins
from unilab_core import managers as m
from unilab_core.overlays import Points
from unilab_core.sim import ContactSensor, ContactSensorCfg, Entity, EntityCfg, Joints, SceneCfg

if TYPE_CHECKING:
    from unilab_core.managers.runtime import ManagerRuntime

ARM = """<mujoco><worldbody><body name="link">
  <joint name="a" type="slide" axis="1 0 0"/><joint name="b" type="slide" axis="0 1 0"/>
  <geom size="0.1" mass="1"/>
</body></worldbody></mujoco>"""
SCENE = SceneCfg(
    {"arm": EntityCfg(ARM, joint_pos={"a": 0.25, "b": 0.5})}, {"touch": ContactSensorCfg("arm")}
)
EFFORT = m.ActionTerm(mdp.JointEffortAction, {"entity": "arm", "scale": 3})


class Goal(m.Command):
    def __init__(self, runtime, at=1.0):
        self.value = torch.full((runtime.num_envs, 1), at)


class Beyond(m.Command):
    def __init__(self, runtime, goal: Goal):
        self.value = goal.value + 10


class Follower(m.Action):
    size = 0

    def __init__(self, runtime, leader: mdp.JointEffortAction, goal: Goal):
        self.leader, self.goal = leader, goal

    def apply(self, action):
        pass


def gap(runtime: ManagerRuntime, goal: Goal, entity: Entity, joints: Joints):
    return goal.value - joints.pos


def goal_value(runtime, goal: Goal):
    return goal.value


def built(term=None, **sections):
    sections = {"commands": {"goal": m.Term(Goal)}, "actions": {"push": EFFORT}, **sections}
    group = m.ObservationGroup({"it": term or m.ObservationTerm(mdp.last_action)})
    cfg = ManagerEnvCfg(scene=SCENE, observations={"actor": group}, **sections)
    return ManagerRLEnv(cfg, EnvCfg(num_envs=2))


def observed(func, params=None, **sections):
    with built(m.ObservationTerm(func, params or {}), **sections) as env:
        return env.reset().obs["actor"][0].tolist()


def test_names_become_handles_though_the_runtimes_annotation_cannot_be_evaluated():
    assert observed(gap, {"entity": "arm"}) == [0.75, 0.5]
    assert observed(gap, {"entity": "arm", "joints": ["b", "a"]}) == [0.5, 0.75]
    assert observed(partial(gap, entity="arm", joints="b")) == [0.5]


def test_a_name_chooses_among_commands_of_one_class():
    commands = {"near": m.Term(Goal), "far": m.Term(Goal, {"at": 7.0})}
    assert observed(goal_value, {"goal": "far"}, commands=commands) == [7]
    with pytest.raises(UserError, match=r"actor\.it: goal: Several .* Name one: near, far"):
        observed(goal_value, commands=commands)


def test_a_view_that_is_bound_already_stays():
    with built() as env:
        arm = env.scene["arm"]
        assert observed(partial(gap, entity=arm, joints=arm.joints("b"))) == [0.5]


def test_a_sensor_is_a_handle_and_a_default_stays():
    def force(runtime, sensor: ContactSensor, goal: Goal | None = None):
        assert goal is None
        return sensor.force_w

    assert observed(force, {"sensor": "touch"}) == [0, 0, 0]


def test_other_annotations_leave_names_alone():
    def lengths(runtime, a: str, b, c: ManagerRuntime):
        return torch.full((2,), len(a + b + c))

    assert observed(lengths, dict.fromkeys("abc", "arm")) == [9]


def test_a_command_takes_an_earlier_one():
    commands = {"goal": m.Term(Goal), "beyond": m.Term(Beyond)}
    assert observed(mdp.command, {"name": "beyond"}, commands=commands) == [11]
    with pytest.raises(UserError, match=r"commands\.beyond: goal: No command of class Goal"):
        built(commands=dict(reversed(commands.items())))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"entity": "leg"}, "entity: Unknown entity 'leg'.*Choices: arm"),
        ({"entity": 3}, "entity must be one name"),
        ({"entity": "arm", "joints": "c"}, "Unknown joint 'c'.*Choices: a, b"),
        ({"entity": "arm", "goal": "gaol"}, "Unknown command 'gaol'.*Choices: goal"),
        ({"entity": "arm", "goal": "beyond"}, "of class Beyond, not Goal. Choices: goal"),
        ({"joints": "a"}, "needs one parameter annotated Entity"),
    ],
)
def test_a_wrong_name_lists_the_choices(params, message):
    with pytest.raises(UserError, match=rf"^observations\.actor\.it: .*{message}"):
        observed(gap, params, commands={"goal": m.Term(Goal), "beyond": m.Term(Beyond)})


def test_the_description_keeps_the_names():
    with built(m.ObservationTerm(gap, {"entity": "arm", "joints": "a", "goal": "goal"})) as env:
        (term,) = env.describe()["observations"]["actor"]
    assert (term["entity"], term["joints"], term["params"]) == ("arm", "a", {"goal": "goal"})


def test_hooks_overlays_and_logs_take_handles():
    def published(runtime, goal: Goal):
        return {"goal": goal.value[0, 0]}

    def marker(runtime, entity: Entity):
        return Points(entity.bodies().pos_w)

    class Plugin:
        @hookimpl
        def unilab_feedback_actions(self):
            return {"follower": Follower}

        @hookimpl
        def unilab_curriculum_publishers(self):
            return {"published": published}

    with (
        plugins.registered(Plugin()),
        built(
            actions={"push": EFFORT, "follow": m.ActionTerm("follower")},
            overlays={"marker": m.Term(marker, {"entity": "arm"})},
            logs=[published],
            curriculum_publishers=["published"],
        ) as env,
    ):
        env.reset()
        assert env.overlays()["marker"].pos_w[0, 0].tolist() == [0.25, 0.5, 0]
        log = env.step(torch.zeros(2, 2)).info["log"]
        assert log["goal"] == log["Curriculum/goal"] == 1
        follower = env.runtime.action(None, Follower)
        assert follower.leader is env.runtime.actions.terms["push"]
        assert follower.goal is env.runtime.command("goal", Goal) is env.runtime.commands["goal"]


def test_stock_terms_look_up_no_name_while_stepping(monkeypatch):
    def refuse(*arguments):
        raise AssertionError(f"looked up {arguments}")

    class Unsearchable(dict):
        __getitem__ = __contains__ = refuse

    with make("quadruped_velocity", {"env.num_envs": 2}) as env:
        env.reset()
        monkeypatch.setattr("unilab_core.sim.scene.look_up", refuse)
        monkeypatch.setattr(Entity, "_view", refuse)
        env.runtime.commands.terms = Unsearchable(env.runtime.commands.terms)
        env.update_curriculum(100_000)
        env.step(torch.zeros(2, 12))
        env.reset()
        assert env.runtime.commands.terms.get("velocity").scale == 0.75


def test_the_hooks_and_configs_load_without_torch():
    code = "import sys, unilab_core.hookspecs; from unilab_core import Config, hookimpl; "
    code += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        (m.Term(mdp.joint_vel, {"entity": "gantry", "joints": ".*"}), "Patterns are globs"),
        (m.Term(mdp.in_contact, {"sensor": "gyro"}), "read with `mdp.sensor`"),
        (m.Term(mdp.root_height, {"entity": "gantry"}), r"entity\.bodies"),
        (m.Term(lambda runtime, entity: entity.joints().pos, {"entity": "gantry"}), "annotate"),
    ],
)
def test_a_habit_from_another_framework_gets_its_own_advice(term, advice):
    group = m.ObservationGroup({"it": m.ObservationTerm(term.func, term.params)})
    with pytest.raises(UserError, match=advice):
        scenes.started(scenes.config(observations={"actor": group}))
