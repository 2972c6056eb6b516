"""Collection, batches, clocks and evaluation on the toy task, with curricula and divergence."""

import math
from contextlib import closing

import pytest
import torch
from torch import nn

import toy_tasks
from support import close, mass_scale
from unilab_core import UserError
from unilab_core.tasks import configure
from unilab_rl import evaluate, train
from unilab_rl.algorithms.flash_sac.algorithm import RepeatedNoiseExplorer
from unilab_rl.algorithms.flash_sac.replay import ObservationLayout
from unilab_rl.collection import Collector, open_collector
from unilab_rl.config import TrainSetup
from unilab_rl.devices import fastest_precision
from unilab_rl.distributed import SINGLE_PROCESS
from unilab_rl.environments import build_env
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.training import loop
from unilab_rl.training.state import TrainingState

NEVER_LEARN = {"train.warmup_steps": 10**6}


def trained(iterations, overrides):
    setup = configure(TrainSetup, "toy", overrides=overrides)
    trainer = TrainingState(setup, Collector(setup))
    loop.begin(trainer)
    for _ in range(iterations):
        loop.iterate(trainer)
    return trainer


def sample(trainer):
    return trainer.algorithm.sample(500, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("num_envs", [1, 7, 64])
def test_no_update_happens_before_replay_holds_the_warm_up(num_envs):
    trainer = trained(0, {"env.num_envs": num_envs, "train.warmup_steps": 50})
    while len(trainer.algorithm.replay) < 50:
        assert trainer.clocks.updates == 0
        loop.iterate(trainer)
    assert trainer.clocks.updates == 1
    assert trainer.clocks.environment_steps == num_envs * trainer.clocks.iterations


@pytest.mark.parametrize(("ratio", "updates"), [(0.25, 5), (3, 60)])
def test_updates_keep_their_ratio_to_steps(ratio, updates):
    overrides = {"train.updates_per_step": ratio, "train.warmup_steps": 0, "replay.n_step": 1}
    assert trained(20, overrides).clocks.updates == updates


def test_replay_bootstraps_from_the_observation_that_an_episode_ended_on():
    batch = sample(trained(30, {**NEVER_LEARN, "algo.gamma": 0.9}))
    age, next_age = batch.actor_obs[:, 1].chunk(2)
    close(next_age, (age + 3).clamp_max(5))
    close(batch.discount, 0.9 ** (next_age - age))


def test_sampling_leaves_the_reward_scale_alone():
    trainer = trained(10, NEVER_LEARN)
    before = trainer.algorithm.rewards.scale.divisor
    sample(trainer)
    assert trainer.algorithm.rewards.scale.divisor == before


def test_compact_replay_samples_exactly_what_the_full_layout_does():
    full, compact = (
        trained(120, {**NEVER_LEARN, "replay.compact_critic": on}) for on in (False, True)
    )
    assert [each.algorithm.replay.shape.observation_size for each in (full, compact)] == [
        7,
        4,
    ]
    torch.testing.assert_close(sample(full), sample(compact), rtol=0, atol=0)


def test_compact_replay_is_refused_unless_the_critic_begins_with_the_actor():
    layout = ObservationLayout.of({"actor": 2, "critic": 3}, compact=True)
    with pytest.raises(UserError, match=r"replay\.compact_critic=false"):
        layout.check({"actor": torch.ones(1, 2), "critic": torch.tensor([[1.0, 2, 3]])})


STAGED = {**NEVER_LEARN, "task.second_stage_at": 40, "replay.n_step": 1}


def test_relabelling_rewards_old_transitions_with_the_new_stages_weights():
    trainer = trained(20, {**STAGED, "replay.reward": "toy_weights"})
    batch = sample(trainer)
    assert batch.critic_obs[:500, 3].min() == 0
    expected = 0.5 * (5 - 0.5 * (batch.action[:, 0] - 0.5) ** 2)
    close(batch.reward * trainer.algorithm.rewards.scale.divisor, expected)


def test_without_the_hook_a_transition_keeps_the_reward_it_earned():
    trainer = trained(20, STAGED)
    batch = sample(trainer)
    miss, early = (batch.action[:, 0] - 0.5) ** 2, batch.critic_obs[:500, 3] < 10
    expected = 0.5 * torch.where(early, 1 - 2 * miss, 5 - 0.5 * miss)
    close(batch.reward * trainer.algorithm.rewards.scale.divisor, expected)


def test_relabelling_sums_each_term_over_its_window():
    late = {**NEVER_LEARN, "task.second_stage_at": 0}
    plain, relabelled = trained(30, late), trained(30, {**late, "replay.reward": "toy_weights"})
    close(sample(relabelled).reward, sample(plain).reward)


def test_the_reward_scale_becomes_what_the_new_weights_would_have_made_it():
    changed = trained(20, {**STAGED, "replay.reward": "toy_weights"}).algorithm.rewards.scale
    always = trained(20, {**STAGED, "task.second_stage_at": 0}).algorithm.rewards.scale
    close(changed.mean, always.mean, 1e-3)
    close(changed.variance, always.variance, 1e-2)


def test_a_stage_change_drops_the_pending_windows_and_keeps_replay():
    starts = sample(trained(20, {**STAGED, "replay.n_step": 3})).critic_obs[:500, 3]
    assert set(starts.tolist()) == set(range(18)) - {8, 9}


def test_oversized_replay_is_refused_with_its_size_and_the_key():
    with pytest.raises(
        UserError, match=r"Replay needs at least 58,8\d\d\.\d GB.*Lower replay.capacity"
    ):
        trained(0, {"replay.capacity": 10**12})  # 1.1 × 7 + 3 floats and two int64s each


def test_a_nan_env_is_reported_and_reaches_no_weight():
    trainer = trained(40, {"task.fault": "nan", "replay.reward": "toy_weights"})
    assert trainer.flush_log()["Termination/diverged"] > 0
    state = [
        *trainer.algorithm.learner.critics.state_dict().values(),
        *sample(trainer),
    ]
    assert all(tensor.isfinite().all() for tensor in state)


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp32")])
def test_auto_precision_never_emulates_bf16(has_bf16, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert fastest_precision(torch.device("cpu")) == expected


def test_exploration_has_the_actors_mean_and_std_before_the_squash():
    class Gaussian(nn.Linear):
        def forward(self, obs):
            return torch.full_like(obs, 0.3), torch.full_like(obs, math.log(0.2))

    setup = configure(TrainSetup, "toy", overrides={"env.num_envs": 10_000})
    obs, rng = {"actor": torch.zeros(10_000, 1)}, torch.Generator().manual_seed(0)
    unsquashed = RepeatedNoiseExplorer(Gaussian(1, 1), setup, 1).act(obs, rng, 40).atanh()
    close([unsquashed.mean(), unsquashed.std()], [0.3, 0.2], 0.01)


@pytest.mark.parametrize(
    ("collector", "lag"), [("inline", 0), pytest.param("process", 1, marks=pytest.mark.slow)]
)
def test_a_step_holds_what_was_acted_on_and_follows_the_latest_weights(collector, lag):
    overrides = {"train.collector": collector, "train.warmup_actions": "policy"}
    setup = configure(TrainSetup, "toy", overrides=overrides)
    with closing(open_collector(setup, SINGLE_PROCESS)) as opened:
        algorithm = TrainingState(setup, opened).algorithm
        actor, steps = algorithm.explorer.network, []
        opened.begin(0)
        for index in range(7):
            actor.mean_head.bias.data.fill_(1e3 if index < 3 else -1e3)
            steps.append(opened.collect(4 * index, algorithm))
    assert [step.action[0, 0] for step in steps] == [1] * (3 + lag) + [-1] * (4 - lag)
    # The toy observes the steps into its episode, which ends after five.
    assert [step.obs["actor"][0, 1] for step in steps] == [0, 1, 2, 3, 4, 0, 1]
    assert [step.final_obs["actor"][0, 1] for step in steps] == [1, 2, 3, 4, 5, 1, 2]
    assert [step.next_obs["actor"][0, 1] for step in steps] == [1, 2, 3, 4, 0, 1, 2]


@pytest.mark.parametrize("on_gpu", ["train.device=cuda", "train.device=auto", "env.backend=newton"])
def test_a_run_that_uses_a_gpu_collects_inline_and_says_so(on_gpu, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    setup = configure(TrainSetup, "toy", overrides=["train.collector=process", on_gpu])
    with closing(open_collector(setup, SINGLE_PROCESS)) as opened:
        assert isinstance(opened, Collector)
    assert "uses a GPU collects in the training process" in capsys.readouterr().err


def test_a_logged_return_is_of_one_episode():
    logged = trained(15, NEVER_LEARN).flush_log()
    # Three whole episodes of five steps, each worth 0.5 × (1 + 2 × aim).
    assert logged["Episode/length"] == 5
    close(logged["Episode/return"], 5 * 0.5 * (1 + 2 * logged["RewardTerm/aim"]))


def test_an_evaluation_follows_the_clock_that_it_is_given():
    evaluator = Evaluator(configure(TrainSetup, "toy", overrides={"task.second_stage_at": 40}))
    returns = [
        evaluator.evaluate(evaluator.zero_policy, steps).scores["mean_return"]
        for steps in (39, 40, 0)
    ]
    first, second = 5 * 0.5 * (1 - 2 * 0.25), 5 * 0.5 * (5 - 0.5 * 0.25)
    assert returns == [first, second, first]


def test_a_run_is_evaluated_at_its_checkpoints_clock():
    train("toy", {**NEVER_LEARN, "train.total_steps": 40}, run_dir="run")
    # Any actions earn at most 2.5 in the first stage, and over 9 in the second.
    assert evaluate("run", {"task.second_stage_at": 41})["mean_return"] <= 2.5
    assert evaluate("run", {"task.second_stage_at": 40})["mean_return"] > 9


def test_evaluation_draws_its_own_start_up_randomisation():
    setup = configure(TrainSetup, "quadruped_velocity", overrides={"env.num_envs": 2})
    training, first, again = (
        mass_scale(env.scene)[:, 1:]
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
    scores = Evaluator(configure(TrainSetup, "toy")).evaluate(lambda obs: action).scores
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
        assert trainer.algorithm.rewards.scale.divisor == pytest.approx(
            0.5 * fading(steps)[0], rel=0.01
        )


def test_a_plain_scale_follows_once_replay_has_lost_the_old_rewards(monkeypatch):
    weigh(monkeypatch, fading)
    trainer = trained(1, {**PLAIN, "replay.capacity": 40})
    for _ in range(70):
        loop.iterate(trainer)
        assert sample(trainer).reward.max() <= 1
    close(trainer.algorithm.rewards.scale.divisor, 0.5)


@pytest.mark.parametrize("relabelling", [None, "toy_weights"])
def test_the_divergence_penalty_reaches_replay_and_spares_the_scale(relabelling, monkeypatch):
    weigh(monkeypatch, lambda steps: [-2.0, 0.0])
    trainer = trained(25, {**PLAIN, "task.fault": "nan", "replay.reward": relabelling})
    close(trainer.algorithm.rewards.scale.divisor, 1)
    close(sample(trainer).reward.unique(), [-1 - 100, -1], 1e-3)
