"""A task with no physics, whose every number can be worked out by hand.

World w observes [w, steps into its episode, last action], and the critic also sees the steps taken
in all. Its terms are `steady`, always 1, and `aim`, −(action − 0.5)².
"""

import os
import shutil
import signal
from pathlib import Path

import torch

from unilab_core import ArrayRLEnv, SelectionRule, TaskCfg, hookimpl, task
from unilab_core.envs import StepOutcome

WEIGHTS = ([1.0, 2.0], [5.0, 0.5])


class ToyCfg(TaskCfg):
    episode_steps: int = 5
    second_stage_at: int = 10**9
    clock: bool = True
    """Whether the critic sees the steps taken in all, which a resumed run counts afresh."""
    fault: str = ""
    """What happens at vector step 20 of training: `nan`, `raise` or `kill`."""
    prefers: str = ""
    """Asks for a rule that prefers `more` return or `less`, or accepts `nothing` or `anything`."""

    tags: frozenset[str] = frozenset("abcdefgh")
    notes: str | None = None
    """A file to keep with the run."""

    def bundle(self, folder):
        return {"notes": Path(shutil.copy(self.notes, folder))} if self.notes else {}

    def bundled_keys(self):
        return ["notes"] if self.notes else []

    def selection_rule(self):
        if not self.prefers:
            return None
        sign = -1 if self.prefers == "less" else 1
        return SelectionRule(
            conditions={"usual": {}, "long": {"episode_steps": 10}},
            baselines={"idle": {}, "brief": {"second_stage_at": 7}},
            shown=["mean_return"],
            merit=lambda scores: sign * scores["mean_return"],
            no_worse=lambda scores, other: self.prefers != "nothing",
            good_enough=lambda scores: self.prefers == "anything",
        )


class Toy(ArrayRLEnv):
    weighted_terms = ("steady", "aim")

    def __init__(self, setup):
        self.cfg, self.training = setup.task, setup.env.mode == "train"
        super().__init__(
            setup.env,
            rng=torch.Generator().manual_seed(setup.seed),
            step_dt=0.5,
            observation_sizes={"actor": 3, "critic": 4},
            action_size=1,
            episode_seconds=0.5 * self.cfg.episode_steps,
        )
        self.steps, self.stage = 0, 0

    def update_curriculum(self, environment_steps):
        self.stage = int(environment_steps >= self.cfg.second_stage_at)
        return (self.stage,)

    def _observe(self, action):
        actor = torch.stack([torch.arange(self.num_envs), self.episode_steps, action], 1)
        clock = self.steps * self.cfg.clock
        return {"actor": actor, "critic": torch.nn.functional.pad(actor, (0, 1), value=clock)}

    def _reset_worlds(self, mask):
        return self._observe(torch.zeros(self.num_envs))

    def _step_worlds(self, action):
        self.steps += 1
        action = action[:, 0].clone()
        if self.training and self.steps == 20:
            if self.cfg.fault == "raise":
                raise ZeroDivisionError("the toy broke")
            if self.cfg.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.cfg.fault == "nan":
                action[1] = torch.nan
        terms = {"steady": torch.ones_like(action), "aim": -((action - 0.5) ** 2)}
        weights = torch.tensor(WEIGHTS[self.stage])
        reward = self.step_dt * weights @ torch.stack(list(terms.values()))
        log = {"Curriculum/stage": self.stage}
        info = {"reward_terms": terms, "reward_weights": weights, "log": log}
        return StepOutcome(
            self._observe(action), reward, torch.zeros_like(action).bool(), info=info
        )


@task(ToyCfg, presets=Path(__file__).with_name("presets"))
def toy(setup):
    return Toy(setup)


@hookimpl
def unilab_replay_rewards():
    return {"toy_weights": lambda names, dt: lambda terms, weights: dt * terms @ weights}
