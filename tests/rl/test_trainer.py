"""Collection, batches and clocks, on the toy task."""

import pytest
import torch

from support import close
from unilab_core import UserError
from unilab_core.tasks import configure
from unilab_rl.collection.collector import Collector
from unilab_rl.config import TrainSetup
from unilab_rl.machine.hardware import fastest_precision
from unilab_rl.replay.layout import ObservationLayout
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
    return trainer.algorithm.batcher.sample(500, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("worlds", [1, 7, 64])
def test_no_update_happens_before_replay_holds_the_warm_up(worlds):
    trainer = trained(0, {"env.num_envs": worlds, "train.warmup_steps": 50})
    while len(trainer.algorithm.batcher.replay) < 50:
        assert trainer.clocks.updates == 0
        loop.iterate(trainer)
    assert trainer.clocks.updates == 1
    assert trainer.clocks.environment_steps == worlds * trainer.clocks.iterations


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
    before = trainer.algorithm.batcher.scale.divisor
    sample(trainer)
    assert trainer.algorithm.batcher.scale.divisor == before


def test_compact_replay_samples_exactly_what_the_full_layout_does():
    full, compact = (
        trained(120, {**NEVER_LEARN, "replay.compact_critic": on}) for on in (False, True)
    )
    assert [each.algorithm.batcher.replay.shape.observation_size for each in (full, compact)] == [
        7,
        4,
    ]
    torch.testing.assert_close(vars(sample(full)), vars(sample(compact)), rtol=0, atol=0)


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
    close(batch.reward * trainer.algorithm.batcher.scale.divisor, expected)


def test_without_the_hook_a_transition_keeps_the_reward_it_earned():
    trainer = trained(20, STAGED)
    batch = sample(trainer)
    miss, early = (batch.action[:, 0] - 0.5) ** 2, batch.critic_obs[:500, 3] < 10
    expected = 0.5 * torch.where(early, 1 - 2 * miss, 5 - 0.5 * miss)
    close(batch.reward * trainer.algorithm.batcher.scale.divisor, expected)


def test_relabelling_sums_each_term_over_its_window():
    late = {**NEVER_LEARN, "task.second_stage_at": 0}
    plain, relabelled = trained(30, late), trained(30, {**late, "replay.reward": "toy_weights"})
    close(sample(relabelled).reward, sample(plain).reward)


def test_the_reward_scale_becomes_what_the_new_weights_would_have_made_it():
    changed = trained(20, {**STAGED, "replay.reward": "toy_weights"}).algorithm.batcher.scale
    always = trained(20, {**STAGED, "task.second_stage_at": 0}).algorithm.batcher.scale
    close(changed.mean, always.mean, 1e-3)
    close(changed.variance, always.variance, 1e-2)


def test_a_stage_change_drops_the_pending_windows_and_keeps_replay():
    starts = sample(trained(20, {**STAGED, "replay.n_step": 3})).critic_obs[:500, 3]
    assert set(starts.tolist()) == set(range(18)) - {8, 9}


def test_oversized_replay_is_refused_with_its_size_and_the_key():
    with pytest.raises(UserError, match=r"Replay needs 58,8\d\d\.\d GB.*Lower replay.capacity"):
        trained(0, {"replay.capacity": 10**12})  # 1.1 × 7 + 3 floats and two int64s each


def test_a_nan_world_is_reported_and_reaches_no_weight():
    trainer = trained(40, {"task.fault": "nan", "replay.reward": "toy_weights"})
    assert trainer.flush_log()["Termination/diverged"] > 0
    state = [
        *trainer.algorithm.learner.critics.state_dict().values(),
        *vars(sample(trainer)).values(),
    ]
    assert all(tensor.isfinite().all() for tensor in state)


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp32")])
def test_auto_precision_never_emulates_bf16(has_bf16, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert fastest_precision(torch.device("cpu")) == expected
