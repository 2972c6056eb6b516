import pytest


@pytest.fixture(scope="session")
def box_lift(data):
    return data / "assets/human_motion_data/synthetic"


@pytest.fixture(scope="session")
def whisk(data):
    return data / "assets/human_motion_data/video"
