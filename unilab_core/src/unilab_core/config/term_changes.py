"""The changes to a task's terms that the `env` section holds, before any task has seen them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NewType

from unilab_core.config.yaml_text import Unquoted
from unilab_core.errors import UserError, unknown

TERM_SECTIONS = (
    "commands",
    "actions",
    "observations",
    "events",
    "terminations",
    "rewards",
    "metrics",
    "curricula",
)

TermPath = tuple[str, ...]
"""Such as `("rewards", "alive")` or `("observations", "actor", "joint_pos")`."""

Changes = NewType("Changes", object)
"""Values whose types only the term knows."""


class UnknownTerms(UserError):
    """Changes to terms that a task lacks, at least in the mode in which it was built."""

    def __init__(self, missing: Sequence[TermPath], known: Sequence[TermPath]) -> None:
        super().__init__("\n".join(_explain(path, known) for path in missing))
        self.missing, self.known = missing, known

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.missing, self.known)


def _explain(path: TermPath, known: Sequence[TermPath]) -> str:
    is_a_group = len(path) == 3 and all(other[:2] != path[:2] for other in known)
    *parent, name = path[:2] if is_a_group else path
    siblings = (other[len(parent)] for other in known if list(other[: len(parent)]) == parent)
    problem = unknown("group" if is_a_group else "term", name, dict.fromkeys(siblings))
    return f"env.{'.'.join(parent)}: {problem}"


def as_stored(value: Any, is_parameter: bool = False) -> Any:
    """Plain values. A parameter may be a name, so `007` and `no` keep their spelling there."""
    if isinstance(value, Unquoted):
        if not is_parameter or value.startswith(("[", "{")):
            with suppress(ValueError):  # then it is a pattern, as in [FR]*_hip
                return as_stored(value.reading(), is_parameter)
        return str(value)
    if isinstance(value, Mapping):
        return {
            str(key): as_stored(item, is_parameter or key == "params")
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [as_stored(item, is_parameter) for item in value]
    return value


def as_unread(value: Any) -> Any:
    """What `as_stored` gave, with its text open again to what a type makes of it."""
    if isinstance(value, Mapping):
        return {key: as_unread(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_unread(item) for item in value]
    return Unquoted(value) if isinstance(value, str) else value


def not_a_manager_task(paths: Sequence[TermPath]) -> UserError:
    keys = ", ".join(f"env.{'.'.join(path)}" for path in paths)
    return UserError(
        f"{keys}: this task has no terms to change. Only a task that passes `setup.env` to a "
        "ManagerRLEnv or a ManagerBasedEnv has."
    )
