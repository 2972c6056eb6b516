"""The conformance suites, on the built-in backends."""

import pytest

from unilab_core import testing

newton = [pytest.mark.slow, pytest.mark.newton, pytest.mark.xdist_group("newton")]
no_model_warnings = pytest.mark.filterwarnings("error::unilab_core.sim.ModelWarning")


class TestMujoco(
    testing.BackendConformance, testing.RandomizationConformance, testing.SensingConformance
):
    backend = "mujoco"
    too_small = {"memory_kb": 6}


class TestNewton(
    testing.BackendConformance, testing.RandomizationConformance, testing.SensingConformance
):
    pytestmark = newton
    backend = "newton"
    too_small = {"max_contacts": 1, "max_constraints": 4}


@no_model_warnings
class TestMujocoDriving(testing.DrivingConformance):
    backend = "mujoco"


class TestNewtonDriving(testing.DrivingConformance):
    pytestmark = [*newton, no_model_warnings]
    backend = "newton"
