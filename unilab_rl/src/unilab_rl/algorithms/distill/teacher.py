"""The policy that a student imitates."""

from collections.abc import Mapping
from typing import Any

from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.runs import Run
from unilab_rl.contracts import AlgorithmSpec
from unilab_rl.runs.checkpoints import read_checkpoint
from unilab_rl.runs.differences import ABSENT, differences, listed
from unilab_rl.runs.meaning import Meaning
from unilab_rl.runs.policies import NetworkPolicy, policy_from_record


def read_teacher(run: str) -> dict[str, Any]:
    with located("algo.teacher"):
        return read_checkpoint(Run.open(run).checkpoint)


def fitting_teacher(spec: AlgorithmSpec) -> Mapping[str, Any]:
    """The record of `algo.teacher`'s policy, if it can act in this run's task."""
    checkpoint = read_teacher(spec.setup.algo.teacher)
    meaning = Meaning.in_checkpoint(checkpoint)
    try:
        teacher = policy_from_record(checkpoint["policy"])
        if spec.description is not None:
            meaning.require_layout_to_act(spec.description, teacher.group)
        teacher.require_sizes(spec.shape.observation_sizes, spec.shape.action_size)
    except UserError as error:
        keys = (
            {"task": meaning.settings_for(spec.setup.task).get("task", {})},
            {"task": spec.setup.task.model_dump(mode="json")},
        )
        found = [d for d in differences(*keys) if d.then is not ABSENT and len(d.path) == 2]
        causes = f"\nSince the teacher's run:{listed(found)}" if found else ""
        raise UserError(f"algo.teacher: {error}{causes}") from error
    return checkpoint["policy"]


def teacher_on_device(record: Mapping[str, Any], spec: AlgorithmSpec) -> NetworkPolicy:
    teacher = policy_from_record(record)
    teacher.network.to(spec.device)
    return teacher
