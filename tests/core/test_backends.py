import pytest

from unilab_core.testing import BackendConformance


class TestMujoco(BackendConformance):
    backend = "mujoco"
    too_small = {"memory_kb": 6}


@pytest.mark.slow
@pytest.mark.newton
@pytest.mark.xdist_group("newton")
class TestNewton(BackendConformance):
    backend = "newton"
    too_small = {"max_contacts": 1, "max_constraints": 4}
