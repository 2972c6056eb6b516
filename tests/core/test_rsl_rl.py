"""The adapter for rsl-rl-lib."""

import runpy
import sys

import pytest
import torch

from support import ROOT, close
from unilab_core import make
from unilab_core.envs import RslRlVecEnv

pytest.importorskip("rsl_rl")


def test_a_time_out_is_flagged_with_its_final_observation():
    env = RslRlVecEnv(make("toy", {"env.num_envs": 2, "env.auto_reset": False}))
    assert (env.num_envs, env.num_actions, env.max_episode_length) == (2, 1, 5)
    first = env.get_observations()
    env.episode_length_buf = torch.tensor([0, 4])
    obs, reward, done, extras = env.step(torch.tensor([[0.5], [3.0]]))
    assert first["actor"].tolist() == [[0, 0, 0], [1, 0, 0]]
    assert obs["actor"].tolist() == [[0, 1, 0.5], [1, 0, 0]]
    assert extras["final_obs"]["actor"].tolist() == [[0, 1, 0.5], [1, 1, 1]]
    assert done.tolist() == extras["time_outs"].tolist() == [False, True]
    close(reward, [0.5, 0.25])
    close(extras["log"]["RewardTerm/aim"], [0, -0.25])
    ends = [env.step(torch.zeros(2, 1))[2].tolist() for _ in range(5)]
    assert ends[3:] == [[True, False], [False, True]]


def test_it_keeps_the_curriculums_clock():
    env = RslRlVecEnv(make("toy", {"env.num_envs": 2, "task.second_stage_at": 4}))
    rewards = [env.step(torch.full((2, 1), 0.5))[1][0] for _ in range(3)]
    close(rewards, [0.5, 0.5, 2.5])


@pytest.mark.slow
def test_the_example_runs_their_runner(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_with_rsl_rl.py", "2"])
    runpy.run_path(str(ROOT / "examples/train_with_rsl_rl.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Learning iteration 1/2" in printed
    assert "of 64 episodes" in printed
