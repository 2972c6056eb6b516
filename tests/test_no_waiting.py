"""Stepping and learning never synchronise with the host. Here the CPU takes a GPU's branches."""

from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from devices import is_native_physics, on_another_device
from support import close
from unilab_core import make
from unilab_core.sim import Scene
from unilab_core.tasks import configure
from unilab_rl.collection import Collector
from unilab_rl.config import TrainSetup
from unilab_rl.training.state import TrainingState

# These read a value, make a shape depend on one, or bring a new tensor from the host.
WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "lift_fresh"}
TO_THE_HOST = {"cpu", "numpy", "tolist", "__array__"}
FOLD = {"task.reference": "fold_in_air"}
TASKS = [
    ("cartpole", {}),
    ("cartpole_direct", {}),
    ("chord_bimanual", {"task.plan": False, "task.reference": "open_lid"}),
    pytest.param("quadruped_velocity", {}, marks=pytest.mark.slow),
    pytest.param("legged_velocity", {}, marks=pytest.mark.slow),
    pytest.param("motion_tracking", {}, marks=pytest.mark.slow),
    pytest.param("chord_bimanual", FOLD, marks=pytest.mark.slow),
    pytest.param("chord_bimanual", FOLD | {"task.interface": "grasp"}, marks=pytest.mark.slow),
]


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if not is_native_physics():
            assert name not in WAITING, name
            if name in ("index", "index_put", "index_put_"):
                assert all(i is None or i.dtype != torch.bool for i in args[1]), "a mask as index"
            self.names.append(name)
        return operation(*args, **kwargs or {})


class NoHostCopies(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in TO_THE_HOST or is_native_physics(), function.__name__
        return function(*args, **kwargs or {})


@contextmanager
def as_on_a_gpu():
    """Yield the names of the operations that run inside."""
    with (
        patch.object(torch.Tensor, "is_cpu", False),
        patch.object(Scene, "warn_of_overflow"),  # which `step` calls only on a CPU
        NoHostCopies(),
        Operations() as operations,
    ):
        yield operations.names


@pytest.mark.parametrize(
    "wait", [torch.Tensor.item, torch.Tensor.tolist, bool, lambda x: x[x > 0], lambda x: x.cpu()]
)
def test_the_check_catches_a_host_synchronization(wait):
    value = torch.ones(1)
    with pytest.raises(AssertionError), as_on_a_gpu():
        wait(value)


@pytest.mark.parametrize(("task", "keys"), TASKS)
def test_every_step_is_the_same_operations_and_agrees_with_the_cpus(task, keys):
    ours, plain = (make(task, {"env.num_envs": 2, **keys}) for _ in range(2))
    action, traces = torch.full((2, ours.action_size), 0.1), []
    for env in (ours, plain):
        env.reset(seed=0)
        # A time limit falls in the last step, since the two sample their resets differently.
        env.shorten_episodes(torch.tensor([0, (env.max_episode_steps or 0) - 4]))
        env.step(action)  # which may build tables
    for _ in range(3):
        with as_on_a_gpu() as operations:
            state = ours.step(action)
        traces.append(operations)
        expected = plain.step(action)
        close(state.reward, expected.reward)
        close(state.final_obs["actor"], expected.final_obs["actor"])
        assert torch.equal(state.done, expected.done)
    assert traces[0] == traces[1] == traces[2]


@pytest.mark.parametrize(
    "mix", [lambda x: x + torch.ones(2), lambda x: torch.cat([x.cpu(), x]), torch.Tensor.numpy]
)
def test_the_other_device_refuses_the_hosts_tensors(mix):
    with on_another_device() as device:
        there = torch.ones(2).to(device)
        assert (there + torch.zeros_like(there) * torch.tensor(2.0)).device == device
        with pytest.raises(AssertionError):
            mix(there)


@pytest.mark.parametrize(("task", "keys"), TASKS)
def test_every_tensor_of_a_task_is_on_its_backends_device(task, keys):
    make(task, {"env.num_envs": 2, **keys}).close()  # so that no plan is made during the check
    with on_another_device() as device:
        env = make(task, {"env.num_envs": 2, **keys})
        env.reset()
        state = env.step(torch.zeros(2, env.action_size))
        for tensor in (state.reward, state.done, *state.obs.values()):
            assert tensor.device == device


def test_acting_storing_and_learning_never_wait():
    small = {"algo.batch_size": 8, "train.warmup_steps": 8, "replay.capacity": 200}
    keys = {"task.plan": False, "env.num_envs": 2, "train.precision": "fp32", **small}
    setup = configure(TrainSetup, "chord_bimanual", overrides=keys)
    with closing(Collector(setup)) as collector:
        state = TrainingState(setup, collector)
        algorithm, clocks = state.algorithm, state.clocks
        algorithm.begin(collector.begin(0))

        def iterate():
            algorithm.record(collector.collect(2 * clocks.iterations, algorithm))
            clocks.iterations += 1
            losses = list(algorithm.update(clocks))
            clocks.updates += len(losses)
            return losses

        for _ in range(12):
            iterate()
        with as_on_a_gpu():
            losses = iterate() + iterate()
    assert losses[-1]["critic"].isfinite()
