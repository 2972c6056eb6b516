"""One learner on one core: python -m benchmarks.contestant LEARNER TASK [KEY=VALUE ...].

It prints a `Result` as JSON. Policies are copied as they train and scored afterwards, by the same
evaluator whoever trained them, so the clock holds neither start-up nor evaluations.
"""

import copy
import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, TypedDict

import torch
from torch import Tensor

from unilab_core.envs import RslRlVecEnv
from unilab_core.hookspecs import Policy
from unilab_core.tasks import build, configure
from unilab_rl.collection import Collector
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.policies import NetworkPolicy
from unilab_rl.training import loop
from unilab_rl.training.state import TrainingState

_ONE_CORE = ["env.threads=1", "train.threads=1", "train.collector=inline"]
_SCORED_AT = (0.06, 0.12, 0.25, 0.45, 0.7, 1.0)
_EPISODES = 32


class Result(TypedDict):
    curve: list[dict[str, float]]
    """Scores, with the `steps` and `seconds` of training behind each."""
    updates_per_second: float
    """Of the time spent in updates."""


@dataclass
class Stopwatch:
    seconds: float = 0.0
    updates: int = 0


@dataclass
class Contestant:
    advance: Callable[[], int]
    """Trains a little, and returns the environment steps that it took."""
    copy_policy: Callable[[], Policy]


def ours(setup: TrainSetup[Any], watch: Stopwatch) -> Contestant:
    state = TrainingState(setup, Collector(setup))
    algorithm, shape, update = state.algorithm, state.collector.shape, state.algorithm.update

    def timed_update(clocks: Any) -> list[Any]:
        start, losses = time.perf_counter(), list(update(clocks))
        watch.seconds += time.perf_counter() - start
        watch.updates += len(losses)
        return losses

    def advance() -> int:
        loop.iterate(state)
        return state.total_envs

    def copy_policy() -> Policy:
        network = copy.deepcopy(algorithm.policy)
        return NetworkPolicy(network, shape.observation_sizes, shape.action_size)

    algorithm.update = timed_update
    loop.begin(state)
    return Contestant(advance, copy_policy)


def rsl_rl(setup: TrainSetup[Any], watch: Stopwatch) -> Contestant:
    """Its stock runner, given our PPO's settings and no logging."""
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    torch.manual_seed(setup.seed)
    env = RslRlVecEnv(build(setup))
    settings = _rsl_rl_settings(setup, "critic" in env.get_observations())
    steps, runner = settings["num_steps_per_env"] * env.num_envs, OnPolicyRunner(env, settings)
    env.episode_length_buf = torch.randint(env.max_episode_length, (env.num_envs,))

    def timed(work: Callable[..., Any], updates: int) -> Callable[..., Any]:
        def timed_work(*arguments: Any) -> Any:
            start, result = time.perf_counter(), work(*arguments)
            watch.seconds += time.perf_counter() - start
            watch.updates += updates
            return result

        return timed_work

    def advance() -> int:
        runner.learn(1)
        return steps

    def copy_policy() -> Policy:
        exported = copy.deepcopy(runner.get_inference_policy().state_dict())

        @torch.no_grad()
        def act(obs: Any) -> Tensor:
            network = runner.get_inference_policy()
            return torch.func.functional_call(
                network, exported, (TensorDict(obs, batch_size=[len(obs["actor"])]),)
            )

        return act

    runner.alg.compute_returns = timed(runner.alg.compute_returns, 0)
    runner.alg.update = timed(runner.alg.update, 1)
    return Contestant(advance, copy_policy)


def _rsl_rl_settings(setup: TrainSetup[Any], has_critic_group: bool) -> dict[str, Any]:
    cfg = setup.algo
    network = {"class_name": "MLPModel", "obs_normalization": True}
    gaussian = {"class_name": "GaussianDistribution", "std_type": "log"}
    return {
        "num_steps_per_env": cfg.rollout_length(setup.env.num_envs),
        "save_interval": 10**9,
        "obs_groups": {"actor": ["actor"], "critic": ["critic" if has_critic_group else "actor"]},
        "actor": {
            **network,
            "hidden_dims": cfg.actor.hidden,
            "distribution_cfg": {**gaussian, "init_std": cfg.initial_std},
        },
        "critic": {**network, "hidden_dims": cfg.critic.hidden},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": cfg.epochs,
            "num_mini_batches": cfg.minibatches,
            "clip_param": cfg.clip,
            "use_clipped_value_loss": cfg.critic.clip is not None,
            "gamma": cfg.gamma,
            "lam": cfg.gae_lambda,
            "entropy_coef": cfg.entropy_weight,
            "learning_rate": cfg.learning_rate,
            "desired_kl": cfg.target_kl,
            "max_grad_norm": cfg.max_gradient_norm,
        },
    }


def compete(learner: str, task: str, overrides: list[str]) -> Result:
    algorithm = "ppo" if learner == "rsl_rl" else learner
    setup = configure(
        TrainSetup, task, overrides=[f"algo.name={algorithm}", *_ONE_CORE, *overrides]
    )
    torch.set_num_threads(1)
    watch = Stopwatch()
    contestant = (rsl_rl if learner == "rsl_rl" else ours)(setup, watch)
    steps, start = 0, time.perf_counter()
    copies = [(0, 0.0, contestant.copy_policy())]
    for share in _SCORED_AT:
        while steps < share * setup.train.total_steps:
            steps += contestant.advance()
        copies.append((steps, time.perf_counter() - start, contestant.copy_policy()))

    sizes = {"env": setup.env.model_copy(update={"num_envs": _EPISODES})}
    sizes["eval"] = setup.eval.model_copy(update={"episodes": _EPISODES})
    evaluator = Evaluator(setup.model_copy(update=sizes))
    curve = [
        {"steps": steps, "seconds": seconds, **evaluator.evaluate(policy, steps).scores}
        for steps, seconds, policy in copies
    ]
    return Result(curve=curve, updates_per_second=watch.updates / watch.seconds)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = compete(sys.argv[1], sys.argv[2], sys.argv[3:])
    print(json.dumps(result))
