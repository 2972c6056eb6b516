"""The conformance suite for backends. It needs pytest."""

import pytest

pytest.register_assert_rewrite(
    "unilab_core.testing.conformance", "unilab_core.testing.randomization"
)

from unilab_core.testing.conformance import BackendConformance  # noqa: E402
from unilab_core.testing.randomization import RandomizationConformance  # noqa: E402

__all__ = ["BackendConformance", "RandomizationConformance"]
