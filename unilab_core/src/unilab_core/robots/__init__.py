"""For tasks that take any free-standing robot, as `task.robot` and `task.robot_model`."""

from unilab_core.robots.catalogue import RobotCatalogue
from unilab_core.robots.description import Gains, Patterns, Robot
from unilab_core.robots.drives import check_drives

__all__ = ["Gains", "Patterns", "Robot", "RobotCatalogue", "check_drives"]
