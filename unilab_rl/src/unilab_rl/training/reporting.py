"""Passes a run's news to its loggers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from unilab_core import plugins
from unilab_core.errors import notify
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Logger, LoggerSpec


def logger_factories(setup: TrainSetup[Any]) -> dict[str, Callable[[LoggerSpec], Logger]]:
    """The console's, and those of `train.loggers`."""
    names = ("console", *setup.train.loggers)
    return {name: plugins.resolve("unilab_loggers", name) for name in names}


class Loggers(Logger):
    """All of a run's loggers as one. Any that fails is dropped, and training goes on."""

    def __init__(self) -> None:
        self._loggers: dict[str, Logger] = {}

    def open(self, spec: LoggerSpec) -> None:
        for name, factory in logger_factories(spec.setup).items():
            try:
                self._loggers[name] = factory(spec)
            except Exception as error:
                _warn(name, error)

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        self._tell(lambda logger: logger.log(dict(scalars), environment_steps))

    def log_evaluation(
        self, scores: Mapping[str, float], environment_steps: int, wall_seconds: float
    ) -> None:
        self._tell(
            lambda logger: logger.log_evaluation(dict(scores), environment_steps, wall_seconds)
        )

    def say(self, message: str) -> None:
        self._tell(lambda logger: logger.say(message))

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._tell(lambda logger: logger.finish(summary))

    def close(self) -> None:
        self._tell(lambda logger: logger.close())
        self._loggers = {}

    def _tell(self, news: Callable[[Logger], None]) -> None:
        for name, logger in list(self._loggers.items()):
            try:
                news(logger)
            except Exception as error:
                _warn(name, error)
                with suppress(Exception):
                    self._loggers.pop(name).close()


def _warn(name: str, error: Exception) -> None:
    notify(f"The logger {name!r} failed, and gets no more: {type(error).__name__}: {error}")
