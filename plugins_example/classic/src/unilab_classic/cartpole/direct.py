"""`cartpole_direct`: the swing-up in the direct workflow, where a task is one class."""

from typing import Any

import torch
from torch import Tensor

from unilab_classic.cartpole import common
from unilab_core import DirectRLEnv, DirectRLEnvCfg, Setup, TaskCfg, task
from unilab_core.masks import select


class Cartpole(DirectRLEnv):
    """The same task as `cartpole`, step for step."""

    def setup(self) -> None:
        self.joints = self.scene["cartpole"].joints()
        self.slider = self.scene["cartpole"].joints("slider")
        self.steps_up = torch.zeros(self.num_envs, device=self.device)

    def act(self, action: Tensor) -> None:
        self.slider.set_effort(common.MAX_FORCE * action)

    def observe(self) -> Tensor:
        direction = common.pole_direction(self.joints.pos)
        return torch.cat([self.slider.pos, direction, self.joints.vel], 1)

    def reward(self, action: Tensor, terminated: Tensor) -> Tensor:
        return self.step_dt * common.balance(self.joints.pos, self.joints.vel)

    def score(self) -> dict[str, Tensor]:
        self.steps_up = common.count_steps_up(self.steps_up, self.joints.pos)
        return {"success_rate": self.steps_up >= common.UP_STEPS}

    def restart(self, mask: Tensor) -> None:
        self.joints.write_pos(self.joints.default_pos + self.uniform(*common.RESET_NOISE, 2), mask)
        self.joints.write_vel(self.uniform(*common.RESET_NOISE, 2), mask)
        self.steps_up = select(mask, 0, self.steps_up)

    def describe(self) -> dict[str, Any]:
        sizes = {"cart_pos": 1, "pole_direction": 2, "joint_vel": 2}
        push = {"name": "push", "size": 1, "kind": "effort", "entity": "cartpole"}
        push |= {"joints": ["slider"], "scale": [common.MAX_FORCE], "offset": [0.0]}
        observations = [{"name": name, "size": size} for name, size in sizes.items()]
        return super().describe() | {"observations": {"actor": observations}, "actions": [push]}


@task(presets=common.PRESETS)
def cartpole_direct(setup: Setup[TaskCfg]) -> Cartpole:
    cfg = DirectRLEnvCfg(
        scene=common.SCENE,
        action_size=1,
        sim=common.SIM,
        substeps=common.SUBSTEPS,
        episode_seconds=common.EPISODE_SECONDS,
    )
    return Cartpole(cfg, setup.env, setup.seed)
