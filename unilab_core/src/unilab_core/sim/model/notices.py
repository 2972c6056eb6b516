"""How a scene says that it is not what a model's file asks for."""

import warnings

from unilab_core.errors import printable


class ModelWarning(UserWarning):
    """The simulation departs from a model as it is written, or a change to it has no effect."""


def announce(message: str) -> None:
    warnings.warn(printable(message), ModelWarning, stacklevel=2)
