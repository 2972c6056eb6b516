import pytest

from unilab_core.testing import DrivingConformance

pytestmark = pytest.mark.filterwarnings("error::unilab_core.sim.ModelWarning")


class TestMujoco(DrivingConformance):
    backend = "mujoco"


@pytest.mark.slow
@pytest.mark.newton
@pytest.mark.xdist_group("newton")
class TestNewton(DrivingConformance):
    backend = "newton"
