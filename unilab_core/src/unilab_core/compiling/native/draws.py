"""Makes one draw of many. A CPU's generator gives the same numbers either way."""

import math
from typing import Any

import torch

from unilab_core.compiling.tape import Call, Tape

_aten = torch.ops.aten


def with_draws_merged(tape: Tape) -> list[Call]:
    """The tape's calls. Only operations that leave the generators alone may lie between two."""
    runs: list[list[Call]] = [[]]
    for call in tape.calls:
        if _is_plain_draw(call):
            if runs[-1] and runs[-1][0].kwargs["generator"] is not call.kwargs["generator"]:
                runs.append([])
            runs[-1].append(call)
        elif _may_draw(call):
            runs.append([])
    replacements: dict[int, list[Call]] = {}
    for run in filter(None, runs):
        sizes = [math.prod(call.made[0].shape) for call in run]
        drawn = tape.new_buffer([sum(sizes)], [1], torch.float32)
        for index, call in enumerate(run):
            (out,) = call.made
            part = drawn.laid_out(out.shape, out.strides, sum(sizes[:index]))
            replacements[id(call)] = [Call(_aten.clone.default, (part,), {}, [part], [out])]
        options = {"generator": run[0].kwargs["generator"], "dtype": torch.float32, "device": "cpu"}
        replacements[id(run[0])].insert(
            0, Call(torch.rand, (sum(sizes),), options, [], [drawn], is_operation=False)
        )
    return [new for call in tape.calls for new in replacements.get(id(call), [call])]


def _is_plain_draw(call: Call) -> bool:
    return call.function is _aten.rand.generator and call.made[0].dtype == torch.float32


def _may_draw(call: Call) -> bool:
    operation: Any = call.function
    return not call.is_operation or torch.Tag.nondeterministic_seeded in operation.tags
