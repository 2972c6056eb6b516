"""The conformance suite for backends. It needs pytest."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{suite}" for suite in ("conformance", "driving", "randomization", "sensing"))
)

from unilab_core.testing.conformance import BackendConformance  # noqa: E402
from unilab_core.testing.driving import DrivingConformance  # noqa: E402
from unilab_core.testing.randomization import RandomizationConformance  # noqa: E402
from unilab_core.testing.sensing import SensingConformance  # noqa: E402

__all__ = [
    "BackendConformance",
    "DrivingConformance",
    "RandomizationConformance",
    "SensingConformance",
]
