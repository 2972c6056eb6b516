"""What the task needs to know of a hand, beside its model."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unilab_chord.hands import anatomy
from unilab_core import Config


class HandSpec(Config):
    """`hand.yaml`. In the models, each name may carry the prefix `right_` or `left_`."""

    version: Literal[1, 2] = 2
    """The version of this file's format. In 1, every joint is freed and gets a servo of its own."""
    right: str | None = None
    """The right hand's MJCF or URDF file, relative to this one."""
    left: str | None = None
    """The left hand's. One of the two is enough."""
    pair_by_shape: bool = False
    """Whether the left hand's parts take the names of those at their places in the right one."""
    palm: str
    """The body whose frame a reference's wrist poses give."""
    wrist: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The point in the palm's frame that follows a person's wrist, in metres."""
    joints: tuple[str, ...] = Field(min_length=1)
    """Every hinge of the digits. The action has their motors, in this order."""
    fingertips: dict[str, tuple[float, float, float]] = Field(min_length=1, max_length=5)
    """Thumb first: each distal link, and its tip in that link's frame, in metres."""
    contact_links: tuple[str, ...] = Field(min_length=1)
    """The links whose contacts are observed and rewarded."""
    never_colliding: tuple[tuple[str, str], ...] = ()
    """Pairs of links that `task.self_collision` leaves out."""
    finger_kp: float = Field(default=1.7, gt=0)
    """The stiffness of each finger joint's servo, in N·m/rad."""
    finger_kd: float = Field(default=0.1, ge=0)
    """The damping of each finger joint's servo, in N·m·s/rad."""
    finger_effort: float = Field(default=10.0, gt=0)
    """The most torque of a motor for which the model sets no limit, in N·m."""

    @property
    def keeps_couplings(self) -> bool:
        """Whether the model's tendons, equality constraints and effort limits hold."""
        return self.version > 1

    @property
    def points(self) -> np.ndarray:
        """The wrist and then the fingertips, as written, (1 + digits, 3)."""
        return np.array([self.wrist, *self.fingertips.values()])

    @property
    def sides(self) -> tuple[str, ...]:
        """Those that it has a model for."""
        return tuple(side for side in anatomy.SIDES if getattr(self, side))

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.sides:
            raise ValueError("give a model as `right`, `left` or both.")
        for names in (self.joints, self.contact_links):
            for name in {name for name in names if names.count(name) > 1}:
                raise ValueError(f"{name} is listed twice.")
        return self


SHARPA = HandSpec(
    version=1,
    right="right_sharpa_wave.xml",
    left="left_sharpa_wave.xml",
    palm=anatomy.PALM,
    joints=anatomy.JOINTS,
    fingertips=anatomy.FINGERTIPS,
    contact_links=anatomy.CONTACT_LINKS,
    never_colliding=tuple(anatomy.never_colliding()),
)
