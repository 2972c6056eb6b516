"""`cartpole_collect`: the cart-pole's observations and actions, without rewards or episodes."""

from unilab_classic.cartpole.manager import without_rewards
from unilab_core import ManagerBasedEnv, Setup, TaskCfg, task


@task()
def cartpole_collect(setup: Setup[TaskCfg]) -> ManagerBasedEnv:
    return ManagerBasedEnv(without_rewards(), setup.env, setup.seed)
