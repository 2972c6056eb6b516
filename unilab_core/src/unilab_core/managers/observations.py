"""The observation manager, and the declarations of an observation's frame and units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeVar, get_args

import torch
from torch import Tensor

from unilab_core.errors import UserError, unknown
from unilab_core.managers.binding import (
    bind,
    is_stock,
    plain_parameters,
    require_finite,
    require_range,
    term_errors,
)
from unilab_core.managers.cfg import ObservationGroup, ObservationTerm
from unilab_core.managers.context import Observations, TermContext
from unilab_core.managers.delays import DelaySampler, delay_range, delayed, describe_delay
from unilab_core.managers.isolation import RewindableObservation
from unilab_core.masks import select

Frame = Literal["world", "root", "joint"]
TermT = TypeVar("TermT", bound=Callable[..., Any])

_ATTRIBUTE = "_unilab_measure"


@dataclass(frozen=True)
class Measurement:
    frame: Frame | None = None
    units: str | None = None
    from_default: bool = False


def measured(
    frame: Frame | None = None, units: str | None = None, *, from_default: bool = False
) -> Callable[[TermT], TermT]:
    """Declare the frame and units of an observation's function or class, or of a `Command`.

    `root` is the frame of the entity's root body. With `joint`, there is one value for each joint
    of the term's `Joints` parameter, and `from_default` says that the default position is
    subtracted. The declaration changes no value: it goes into an export's metadata.
    """
    if frame is not None and frame not in get_args(Frame):
        raise UserError(unknown("frame", str(frame), get_args(Frame)))

    def declare(func: TermT) -> TermT:
        setattr(func, _ATTRIBUTE, Measurement(frame, units, from_default))
        return func

    return declare


def measurement_of(func: object) -> Measurement:
    """Return what `measured` declared. A subclass may compute anything, so it inherits nothing."""
    return getattr(func, "__dict__", {}).get(_ATTRIBUTE, Measurement())


class _TermBuffer:
    """One observation term, with the past samples that its delay and history need."""

    size: int
    _delays: Tensor | None
    _history: Tensor

    def __init__(
        self, runtime: TermContext, path: str, term: ObservationTerm, delays: DelaySampler
    ) -> None:
        self._compute = bind(runtime, path, term)
        if isinstance(term.func, type):
            self._compute = RewindableObservation(
                self._compute, self._compute, runtime.rng, runtime.num_envs
            )
        self._runtime, self._term = runtime, term
        with term_errors(path):
            require_finite("noise", term.noise or 0)
            require_finite("noise_std", term.noise_std)
            if term.clip is not None:
                require_range("clip", term.clip)
                if term.clip[0] > term.clip[1]:
                    raise UserError(f"clip is the lowest and then the highest, not {term.clip}.")
            require_finite("scale", term.scale)
            if not isinstance(term.history, Integral) or term.history < 1:
                raise UserError(
                    f"history must be one whole number, 1 or more, not {term.history!r}."
                )
            min_delay, max_delay = delay_range(term.delay)
            self._delays = (
                delays.delays_for(min_delay, max_delay) if min_delay < max_delay else None
            )
            value = self._compute()
            if not isinstance(value, Tensor):
                raise UserError(f"must return a tensor, not {type(value).__name__}.")
            if value.shape[:1] != (runtime.num_envs,):
                raise UserError(f"must return ({runtime.num_envs}, ...), not {tuple(value.shape)}.")
            self.size = term.history * value[0].numel()
            depth = max_delay + term.history
            self._history = torch.zeros(len(value), depth, value[0].numel(), device=runtime.device)

    def describe(self) -> dict[str, Any]:
        term = self._term
        names = {key: term.params[key] for key in ("entity", "joints") if key in term.params}
        processing = {
            "scale": term.scale,
            "delay": describe_delay(term.delay),
            "history": term.history,
            **({"clip": list(term.clip)} if term.clip else {}),
        }
        params = {
            k: v for k, v in plain_parameters(term.func, term.params).items() if k not in names
        }
        # Only a stock term's name identifies what it computes. A task may rename its own.
        function = getattr(term.func, "__name__", None) if is_stock(term.func) else None
        return {"size": self.size, **processing, **names, "function": function, "params": params}

    def sample(self, reset_mask: Tensor | None) -> Tensor:
        term = self._term
        value = self._compute().reshape(self._runtime.num_envs, -1).float()
        if term.noise:
            value = value + self._runtime.uniform(-term.noise, term.noise, value.shape[1])
        if term.noise_std:
            normal = torch.randn(value.shape, generator=self._runtime.rng, device=value.device)
            value = value + term.noise_std * normal
        if term.clip:
            value = value.clamp(*term.clip)
        if term.scale != 1:
            value = term.scale * value
        if self._history.shape[1] == 1:
            return value
        if reset_mask is None:
            self._history = torch.cat([self._history[:, 1:], value.unsqueeze(1)], 1)
        else:
            self._history = select(reset_mask, value.unsqueeze(1), self._history)
        if self._delays is not None:
            return delayed(self._history, self._delays, term.history).flatten(1)
        return self._history[:, : term.history].flatten(1)

    def rewind(self, mask: Tensor) -> None:
        if isinstance(self._compute, RewindableObservation):
            self._compute.rewind(mask)


class ObservationManager(Observations):
    """Computes the observation groups, with their noise, scale, delay and history."""

    def __init__(self, runtime: TermContext, cfg: Mapping[str, ObservationGroup]) -> None:
        self._cfg = cfg
        self._buffers: dict[str, dict[str, _TermBuffer]] = {}
        self._delays = {name: DelaySampler(runtime) for name in cfg}
        for name, group in cfg.items():
            if group.extends is not None and group.extends not in self._buffers:
                problem = unknown("earlier group", group.extends, self._buffers)
                raise UserError(f"observations.{name}.extends: {problem}")
            if group.extends is None and not group.terms:
                raise UserError(f"observations.{name} has no terms.")
            self._buffers[name] = {
                key: _TermBuffer(runtime, f"observations.{name}.{key}", term, self._delays[name])
                for key, term in group.terms.items()
            }
        layout = self.describe()
        self.sizes = {name: sum(term["size"] for term in layout[name]) for name in layout}
        self.current = {
            name: torch.zeros(runtime.num_envs, size, device=runtime.device)
            for name, size in self.sizes.items()
        }

    def describe(self) -> dict[str, list[dict[str, Any]]]:
        """Describe each group's terms, in the order of their values."""
        layout: dict[str, list[dict[str, Any]]] = {}
        for name, group in self._cfg.items():
            own = [{"name": key, **item.describe()} for key, item in self._buffers[name].items()]
            layout[name] = (layout[group.extends] if group.extends else []) + own
        return layout

    def by_term(self, groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Split the groups that `observe` returned into each term's columns, by its path."""
        terms: dict[str, Tensor] = {}
        for name, buffers in self._buffers.items():
            sizes = [buffer.size for buffer in buffers.values()]
            _, *own = groups[name].split([self.sizes[name] - sum(sizes), *sizes], 1)
            terms |= {
                f"observations.{name}.{key}": part for key, part in zip(buffers, own, strict=True)
            }
        return terms

    def rewind(self, mask: Tensor) -> None:
        """Undo the last sample's changes to the terms' own state, before a reset."""
        for buffers in self._buffers.values():
            for buffer in buffers.values():
                buffer.rewind(mask)

    def observe(self, reset_mask: Tensor | None = None) -> dict[str, Tensor]:
        """Take one sample: in every env after a step, or only in the envs that were just reset."""
        groups: dict[str, Tensor] = {}
        for name, group in self._cfg.items():
            if reset_mask is not None:
                self._delays[name].resample(reset_mask)
            inherited = [groups[group.extends]] if group.extends else []
            samples = [buffer.sample(reset_mask) for buffer in self._buffers[name].values()]
            groups[name] = torch.cat(inherited + samples, 1)
        if reset_mask is not None:
            groups = {name: select(reset_mask, groups[name], self.current[name]) for name in groups}
        self.current = groups
        return dict(groups)
