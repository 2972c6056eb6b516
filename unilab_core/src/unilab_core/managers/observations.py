"""Named groups of observations."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from unilab_core.contracts.context import Observations
from unilab_core.errors import UserError, unknown
from unilab_core.isolation import Rewindable
from unilab_core.managers.checks import blaming, is_stock, plain_parameters, require_finite
from unilab_core.managers.context import TermContext
from unilab_core.managers.delays import Lags, delay_range, describe_delay, lagged
from unilab_core.managers.terms import Term, bind
from unilab_core.masks import select


@dataclass(frozen=True)
class ObservationTerm(Term):
    """`func` returns (num_envs, ...), which is flattened, then given noise, scale and delay."""

    noise: float = 0.0
    """The half-width of uniform noise, in the term's own units."""
    scale: float = 1.0
    """Multiplies the value, after the noise is added."""
    delay: int | tuple[int, int] = 0
    """Control steps by which the value lags.

    A range, with both ends included, is drawn for each world at each reset. A group's terms that
    have the same range share the draw.
    """
    history: int = 1
    """How many samples are given, oldest first. An episode starts with its first repeated."""


@dataclass(frozen=True)
class ObservationGroup:
    """Terms, concatenated in order. Trainers read the groups `actor` and, if present, `critic`."""

    terms: Mapping[str, ObservationTerm]
    """By name, in the order of their values."""
    extends: str | None = None
    """An earlier group whose values, computed once, come first in this one."""


def _check_shaping(term: ObservationTerm) -> None:
    require_finite("noise", term.noise or 0)
    require_finite("scale", term.scale)
    if not isinstance(term.history, Integral) or term.history < 1:
        raise UserError(f"history must be one whole number, 1 or more, not {term.history!r}.")


class _Channel:
    """One term's samples."""

    def __init__(self, runtime: TermContext, path: str, term: ObservationTerm, lags: Lags) -> None:
        self._compute = bind(runtime, path, term)
        if isinstance(term.func, type):
            self._compute = Rewindable(self._compute, self._compute, runtime.rng, runtime.num_envs)
        self._runtime, self._term = runtime, term
        with blaming(path):
            _check_shaping(term)
            shortest, longest = delay_range(term.delay)
            self._lags = lags.within(shortest, longest) if shortest < longest else None
            value = self._compute()
            if not isinstance(value, Tensor):
                raise UserError(f"must return a tensor, not {type(value).__name__}.")
            if value.shape[:1] != (runtime.num_envs,):
                raise UserError(f"must return ({runtime.num_envs}, ...), not {tuple(value.shape)}.")
            self.size = term.history * value[0].numel()
            depth = longest + term.history
            self._past = torch.zeros(len(value), depth, value[0].numel(), device=runtime.device)

    def describe(self) -> dict[str, Any]:
        term = self._term
        names = {key: term.params[key] for key in ("entity", "joints") if key in term.params}
        shaping = {
            "scale": term.scale,
            "delay": describe_delay(term.delay),
            "history": term.history,
        }
        params = {
            k: v for k, v in plain_parameters(term.func, term.params).items() if k not in names
        }
        # Only a stock term's name says what it computes. A task may rename its own.
        function = getattr(term.func, "__name__", None) if is_stock(term.func) else None
        return {"size": self.size, **shaping, **names, "function": function, "params": params}

    def sample(self, restarted: Tensor | None) -> Tensor:
        term = self._term
        value = self._compute().reshape(self._runtime.num_envs, -1).float()
        if term.noise:
            value = value + self._runtime.uniform(-term.noise, term.noise, value.shape[1])
        if term.scale != 1:
            value = term.scale * value
        if self._past.shape[1] == 1:
            return value
        if restarted is None:
            self._past = torch.cat([self._past[:, 1:], value.unsqueeze(1)], 1)
        else:
            self._past = select(restarted, value.unsqueeze(1), self._past)
        if self._lags is not None:
            return lagged(self._past, self._lags, term.history).flatten(1)
        return self._past[:, : term.history].flatten(1)

    def rewind(self, mask: Tensor) -> None:
        if isinstance(self._compute, Rewindable):
            self._compute.rewind(mask)


class ObservationManager(Observations):
    def __init__(self, runtime: TermContext, cfg: Mapping[str, ObservationGroup]) -> None:
        self._cfg = cfg
        self._channels: dict[str, dict[str, _Channel]] = {}
        self._lags = {name: Lags(runtime) for name in cfg}
        for name, group in cfg.items():
            if group.extends is not None and group.extends not in self._channels:
                problem = unknown("earlier group", group.extends, self._channels)
                raise UserError(f"observations.{name}.extends: {problem}")
            if group.extends is None and not group.terms:
                raise UserError(f"observations.{name} has no terms.")
            self._channels[name] = {
                key: _Channel(runtime, f"observations.{name}.{key}", term, self._lags[name])
                for key, term in group.terms.items()
            }
        layout = self.describe()
        self.sizes = {name: sum(term["size"] for term in layout[name]) for name in layout}
        self.current = {
            name: torch.zeros(runtime.num_envs, size, device=runtime.device)
            for name, size in self.sizes.items()
        }

    def describe(self) -> dict[str, list[dict[str, Any]]]:
        """Each group's terms, in the order of their values."""
        layout: dict[str, list[dict[str, Any]]] = {}
        for name, group in self._cfg.items():
            own = [{"name": key, **item.describe()} for key, item in self._channels[name].items()]
            layout[name] = (layout[group.extends] if group.extends else []) + own
        return layout

    def by_term(self, groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each term's columns of what `observe` gave, by its path."""
        terms: dict[str, Tensor] = {}
        for name, channels in self._channels.items():
            sizes = [channel.size for channel in channels.values()]
            _, *own = groups[name].split([self.sizes[name] - sum(sizes), *sizes], 1)
            terms |= {
                f"observations.{name}.{key}": part for key, part in zip(channels, own, strict=True)
            }
        return terms

    def rewind(self, mask: Tensor) -> None:
        """Take back what the last sample did to terms' own state, before a reset."""
        for channels in self._channels.values():
            for channel in channels.values():
                channel.rewind(mask)

    def observe(self, restarted: Tensor | None = None) -> dict[str, Tensor]:
        """Take one sample: in every world after a step, or only in those just `restarted`."""
        groups: dict[str, Tensor] = {}
        for name, group in self._cfg.items():
            if restarted is not None:
                self._lags[name].redraw(restarted)
            inherited = [groups[group.extends]] if group.extends else []
            samples = [channel.sample(restarted) for channel in self._channels[name].values()]
            groups[name] = torch.cat(inherited + samples, 1)
        if restarted is not None:
            groups = {name: select(restarted, groups[name], self.current[name]) for name in groups}
        self.current = groups
        return dict(groups)
