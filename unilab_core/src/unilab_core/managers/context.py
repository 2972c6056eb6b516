"""The context that terms are written against."""

from collections.abc import Callable, Mapping
from typing import Any

from unilab_core.contracts.context import Context
from unilab_core.contracts.terms import Stateful
from unilab_core.sim import Scene


class TermContext(Context[Scene]):
    """What every term receives first, by convention as `runtime`.

    Any other parameter of a term becomes a handle, once, if its annotation asks for one:

    - `Entity` or a sensor's class: the one that `params` names;
    - `Joints`, `BallJoints`, `Bodies` or `Geoms`: the parts that `params` names of the term's one
      `Entity` parameter, or else all of them;
    - a subclass of `Command` or `Action`: the one that `params` names. With no name and no
      default, the only one of that class.
    """

    stateful: dict[str, Stateful]
    """Every term with state, by its path in the config, in the order of resetting."""
    logs: list[Callable[[], Mapping[str, Any]]]
    """What each step logs: the config's logs, and any that a term's constructor appends."""
