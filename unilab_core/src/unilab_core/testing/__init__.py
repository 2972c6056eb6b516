"""The conformance suites for physics backends. They need pytest."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{suite}" for suite in ("dynamics", "randomization", "sensing"))
)

from unilab_core.testing.dynamics import BackendConformance, DrivingConformance  # noqa: E402
from unilab_core.testing.randomization import RandomizationConformance  # noqa: E402
from unilab_core.testing.sensing import SensingConformance  # noqa: E402

__all__ = [
    "BackendConformance",
    "DrivingConformance",
    "RandomizationConformance",
    "SensingConformance",
]
