"""Matches the joint names in a file to a robot's."""

import re
from collections.abc import Sequence

from unilab_core import UserError

_PADDING = {"joint", "dof", "pos", "angle", "rad"}


def stem(name: str) -> str:
    """What `left_knee_joint`, `Left Knee` and `left_knee_joint_dof` have in common."""
    return "".join(word for word in re.findall(r"[^\W_]+", name.lower()) if word not in _PADDING)


def joint_columns(names: Sequence[str], joints: Sequence[str]) -> list[int]:
    """Where each of the robot's `joints` is among `names`, which must hold those and no others."""
    if sorted(names) == sorted(joints):
        return [names.index(joint) for joint in joints]
    given, wanted = [stem(name) for name in names], [stem(joint) for joint in joints]
    problems = {
        "it lacks the robot's joints": [joint for joint in joints if stem(joint) not in given],
        "the robot has no joints": [name for name in names if stem(name) not in wanted],
        "it names twice": [name for name in names if given.count(stem(name)) > 1],
        "it does not tell apart": [joint for joint in joints if wanted.count(stem(joint)) > 1],
    }
    if found := [f"{problem} {some(which)}" for problem, which in problems.items() if which]:
        raise UserError(f"{'; '.join(found)}. Is task.robot the one that it was made for?")
    return [given.index(joint) for joint in wanted]


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(map(repr, names[:6])) + more
