"""Stand-ins for a GPU, which keep its rules and compute on the CPU."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from unilab_core.sim import Backend

HOST, OTHER = torch.device("cpu"), torch.device("cpu", 1)
_CROSS_DEVICES = {"copy_", "to", "as_tensor", "view_as", "expand_as"}


def is_native_physics():
    """The `mujoco` backend works on the host by its nature."""
    frame = sys._getframe()  # noqa: SLF001
    while frame and "sim.backends.mujoco" not in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return frame is not None


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _is_there(tensor):
    return getattr(tensor, "is_there", False)


class _Placement(TorchFunctionMode):
    """Marks the tensors that are on `OTHER`, and lets no operation mix them with the host's."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu"):
            device = OTHER if _is_there(args[0]) else HOST
            return device if function.__self__.__name__ == "device" else device == HOST
        tensors = _tensors((args, kwargs))
        there = any(map(_is_there, tensors))
        if there and not is_native_physics():
            assert name not in ("numpy", "__array__"), "not on the host"
            # A number may come from the host, and so may an index.
            mixed = [t for t in tensors if t.dim() and not _is_there(t)]
            indexing = name in ("__getitem__", "__setitem__") and _is_there(args[0])
            assert not mixed or indexing or name in _CROSS_DEVICES, f"{name} mixes devices"
        result = function(*args, **kwargs)
        asked = [a for a in (*args, kwargs.get("device")) if isinstance(a, torch.device)]
        if name == "to" and not asked:
            there = _is_there(tensors[-1])
        elif asked or name == "cpu":
            there = asked == [OTHER]
        for made in _tensors(result):
            if not any(made is given for given in tensors):
                made.is_there = there or (name == "float" and is_native_physics())  # a reading
            elif name in ("to", "as_tensor", "cpu") and there != _is_there(made):
                result = made.clone()
                result.is_there = there
        return result


class _Generator(torch.Generator):
    device = OTHER


@contextmanager
def on_another_device():
    """Gives the device, on which scenes are then built. One of one world only measures a robot."""
    build = Backend.__init__

    def build_there(backend, spec, device, rows):
        build(backend, spec, OTHER if spec.num_envs > 1 else device, rows)

    with (
        patch.object(Backend, "__init__", build_there),
        patch.object(torch, "Generator", _Generator),
        _Placement(),
    ):
        yield OTHER
