"""`cartpole`: the swing-up in the manager-based workflow, where a task is a config of terms."""

from dataclasses import replace

import torch
from torch import Tensor

from unilab_classic.cartpole import common
from unilab_core import ManagerEnvCfg, ManagerRLEnv, Setup, TaskCfg, TermContext, mdp, task
from unilab_core.managers import (
    ActionTerm,
    EventTerm,
    MetricTerm,
    ObservationGroup,
    ObservationTerm,
    RewardTerm,
    Stateful,
)
from unilab_core.masks import select
from unilab_core.sim import Entity

ROBOT = {"entity": "cartpole"}


def pole_direction(runtime: TermContext, entity: str = "cartpole") -> Tensor:
    """Return the sine and cosine of the pole's angle from upright, (num_envs, 2)."""
    return common.pole_direction(runtime.scene[entity].joints().pos)


def balance(runtime: TermContext, entity: Entity) -> Tensor:
    """Reward a still, upright pole over the middle of the rail."""
    joints = entity.joints()
    return common.balance(joints.pos, joints.vel)


class StayedUp(Stateful):
    """A metric that says whether the pole has been upright for the last two seconds."""

    def __init__(self, runtime: TermContext, entity: Entity) -> None:
        self._joints = entity.joints()
        self._steps_up = torch.zeros(runtime.num_envs, device=runtime.device)

    def __call__(self) -> Tensor:
        self._steps_up = common.count_steps_up(self._steps_up, self._joints.pos)
        return self._steps_up >= common.UP_STEPS

    def reset(self, mask: Tensor) -> None:
        self._steps_up = select(mask, 0, self._steps_up)


def without_rewards() -> ManagerEnvCfg:
    """Return the scene, actions, observations and reset, which `cartpole_collect` shares."""
    noise = common.RESET_NOISE
    slider = {**ROBOT, "joints": "slider"}
    observations = {
        "cart_pos": ObservationTerm(mdp.joint_pos, slider),
        "pole_direction": ObservationTerm(pole_direction),
        "joint_vel": ObservationTerm(mdp.joint_vel, ROBOT),
    }
    return ManagerEnvCfg(
        scene=common.SCENE,
        sim=common.SIM,
        substeps=common.SUBSTEPS,
        actions={"push": ActionTerm(mdp.JointEffortAction, {**slider, "scale": common.MAX_FORCE})},
        observations={"actor": ObservationGroup(observations)},
        events={"start": EventTerm(mdp.reset_joints, {**ROBOT, "pos": noise, "vel": noise})},
    )


@task(presets=common.PRESETS)
def cartpole(setup: Setup[TaskCfg]) -> ManagerRLEnv:
    cfg = replace(
        without_rewards(),
        episode_seconds=common.EPISODE_SECONDS,
        rewards={"balance": RewardTerm(balance, ROBOT, weight=1.0)},
        metrics={"success_rate": MetricTerm(StayedUp, ROBOT, reduce="last")},
    )
    return ManagerRLEnv(cfg, setup.env, setup.seed)
