"""Changes to the task as training goes on."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from torch import Tensor

from unilab_core import plugins
from unilab_core.managers.checks import blaming
from unilab_core.managers.context import TermContext
from unilab_core.managers.terms import Term, bind, bind_reader


class CurriculumManager:
    """Terms are called as `func(runtime, environment_steps, **params)`.

    A term that works in stages returns the stage's number; one that changes smoothly returns None.
    """

    def __init__(
        self, runtime: TermContext, cfg: Mapping[str, Term], publishers: Sequence[str]
    ) -> None:
        self._terms = {name: bind(runtime, f"curricula.{name}", term) for name, term in cfg.items()}
        self._tried = False
        self._publishers = [
            bind_reader(
                runtime,
                f"curriculum_publishers.{name}",
                plugins.resolve("unilab_curriculum_publishers", name),
            )
            for name in publishers
        ]

    def update(self, environment_steps: int) -> tuple[int, ...]:
        stages = []
        for name, term in self._terms.items():
            with nullcontext() if self._tried else blaming(f"curricula.{name}"):
                stages.append(term(environment_steps))
        self._tried = True
        return tuple(stage for stage in stages if stage is not None)

    def publish(self) -> dict[str, float | Tensor]:
        return {
            f"Curriculum/{key.removeprefix('Curriculum/')}": value
            for publisher in self._publishers
            for key, value in publisher().items()
        }
