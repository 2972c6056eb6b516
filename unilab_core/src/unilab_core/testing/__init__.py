"""The conformance suite for backends. It needs pytest."""

import pytest

pytest.register_assert_rewrite("unilab_core.testing.conformance")

from unilab_core.testing.conformance import BackendConformance  # noqa: E402

__all__ = ["BackendConformance"]
