"""Evaluation and the reward's scale, under curricula, randomisation and divergence."""

import math

import pytest
import torch

import toy_tasks
from rl.test_trainer import NEVER_LEARN, sample, trained
from support import close
from unilab_core.tasks import configure
from unilab_rl import evaluate, train
from unilab_rl.collection.environments import build_env
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.training import loop


def test_an_evaluation_follows_the_clock_that_it_is_given():
    evaluator = Evaluator(configure(TrainSetup, "toy", overrides={"task.second_stage_at": 40}))
    returns = [
        evaluator(evaluator.zero_policy, environment_steps=steps)["mean_return"]
        for steps in (39, 40, 0)
    ]
    first, second = 5 * 0.5 * (1 - 2 * 0.25), 5 * 0.5 * (5 - 0.5 * 0.25)
    assert returns == [first, second, first]


@pytest.mark.slow
def test_a_run_is_evaluated_at_its_checkpoints_clock():
    train("toy", {**NEVER_LEARN, "train.total_steps": 40}, run_dir="run")
    # Any actions earn at most 2.5 in the first stage, and over 9 in the second.
    assert evaluate("run", {"task.second_stage_at": 41})["mean_return"] <= 2.5
    assert evaluate("run", {"task.second_stage_at": 40})["mean_return"] > 9


def test_evaluation_draws_its_own_start_up_randomisation():
    setup = configure(TrainSetup, "quadruped_velocity", overrides={"env.num_envs": 2})
    training, first, again = (
        env.scene.backend.parameters.mass_scale
        for env in (build_env(setup), Evaluator(setup).env, Evaluator(setup).env)
    )
    assert torch.equal(first, again)
    assert not torch.isin(first, training).any()


@pytest.mark.parametrize("spoilt", [1, 4])
def test_diverging_improves_neither_the_return_nor_an_error(spoilt, monkeypatch):
    def costly(env, action, step=toy_tasks.Toy._step_worlds):  # noqa: SLF001
        """Free at first, and then ever dearer."""
        outcome, cost = step(env, action), env.episode_steps - 1.0
        info = {"metrics": {"error": cost, "success_rate": torch.ones(4)}}
        return type(outcome)(outcome.obs, -cost, outcome.terminated, info=info)

    monkeypatch.setattr(toy_tasks.Toy, "_step_worlds", costly)
    action = torch.where(torch.arange(4) < spoilt, math.nan, 0.0)[:, None]
    scores = Evaluator(configure(TrainSetup, "toy"))(lambda obs: action)
    assert (scores["mean_return"], scores["error"]) == (-(1 + 2 + 3 + 4), 4)
    assert scores["diverged_rate"] == 1 - scores["success_rate"] == spoilt / 4


def weigh(monkeypatch, weights_at):
    """Give the toy a curriculum with no stages."""

    def update(env, environment_steps):
        monkeypatch.setattr(toy_tasks, "WEIGHTS", [weights_at(environment_steps)])
        return ()

    monkeypatch.setattr(toy_tasks.Toy, "update_curriculum", update)


def fading(environment_steps):
    return [max(100.0 - environment_steps, 1.0), 0.0]


# With γ = 0 a return is one reward, 0.5 × the first weight, and it must come to `value_bound`.
PLAIN = {**NEVER_LEARN, "algo.gamma": 0, "algo.critic.value_bound": 1, "replay.n_step": 1}


def test_a_relabelled_scale_follows_weights_that_change_smoothly(monkeypatch):
    weigh(monkeypatch, fading)
    trainer = trained(1, {**PLAIN, "replay.reward": "toy_weights"})
    for steps in range(4, 120, 4):
        loop.iterate(trainer)
        assert trainer.algorithm.batcher.scale.divisor == pytest.approx(
            0.5 * fading(steps)[0], rel=0.01
        )


def test_a_plain_scale_follows_once_replay_has_lost_the_old_rewards(monkeypatch):
    weigh(monkeypatch, fading)
    trainer = trained(1, {**PLAIN, "replay.capacity": 40})
    for _ in range(70):
        loop.iterate(trainer)
        assert sample(trainer).reward.max() <= 1
    close(trainer.algorithm.batcher.scale.divisor, 0.5)


@pytest.mark.parametrize("relabelling", [None, "toy_weights"])
def test_the_forfeit_reaches_replay_and_spares_the_scale(relabelling, monkeypatch):
    weigh(monkeypatch, lambda steps: [-2.0, 0.0])
    trainer = trained(25, {**PLAIN, "task.fault": "nan", "replay.reward": relabelling})
    close(trainer.algorithm.batcher.scale.divisor, 1)
    close(sample(trainer).reward.unique(), [-1 - 100, -1], 1e-3)
