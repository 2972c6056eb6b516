import pytest

from unilab_core.testing import RandomizationConformance


class TestMujoco(RandomizationConformance):
    backend = "mujoco"


@pytest.mark.slow
@pytest.mark.newton
@pytest.mark.xdist_group("newton")
class TestNewton(RandomizationConformance):
    backend = "newton"
