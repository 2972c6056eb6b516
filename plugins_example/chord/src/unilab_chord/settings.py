"""The keys of the `task` section, which every layer may read."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from unilab_core import Config, TaskCfg
from unilab_core.errors import unknown


class RewardWeights(Config):
    """Per second: a step earns 0.05 s times the weighted sum of the terms."""

    object_keypoints: float = 20.0
    """Per second, for the objects' poses, judged at points 1 m out. The term is 0 to 1."""
    object_position: float = 0.0
    """Per second, for the objects' positions alone. The term is 0 to 1."""
    hand_keypoints: float = 0.25
    """Per second, for the positions of the palms and the distal links. The term is 0 to 1."""
    finger_joints: float = 0.25
    """Per second, for the fingers' angles. The term is 0 to 1."""
    wrench_support: float = 10.0
    """Per second, for contacts that could exert the reference's wrenches. The term is 0 to 1."""
    missed_contact: float = -1.0
    """Per second, on the share of the reference's wrench directions that no contact supports."""
    unintended_contact: float = -10.0
    """Per second, on contact between a hand and a body that it does not touch in the reference."""
    termination: float = -100.0
    """Per second, in the one step in which an episode fails, so −100 costs 5."""
    action_rate: float = -0.005
    """Per second, on the squared change of the stretched action from one step to the next."""
    action_size: float = -0.002
    """Per second, on the squared norm of the stretched action."""


class Stage(Config):
    """One stage of the curriculum."""

    start: int = Field(default=0, ge=0)
    """The environment step at which it begins, summed over worlds."""
    assist: float = Field(default=0.0, ge=0, le=1)
    """The virtual object controller's strength, λ: 0 is off, and 1 carries the objects unaided."""
    first_frame_share: float = Field(default=0.1, ge=0, le=1)
    """p₀: the share of episodes that start at the first frame, once `assist` is below 0.1."""
    reward_weights: dict[str, float] = Field(default_factory=dict)
    """Weights that differ, in this stage, from `task.reward_weights`."""

    @field_validator("reward_weights")
    @classmethod
    def _known_terms(cls, weights: dict[str, float]) -> dict[str, float]:
        for name in weights.keys() - RewardWeights.model_fields.keys():
            raise ValueError(unknown("reward term", name, RewardWeights.model_fields))
        return weights


class TrackerCfg(Config):
    """How a real camera's object poses err."""

    position_noise: float = Field(default=0.003, ge=0)
    """The standard deviation of each reading along each axis, in metres."""
    angle_noise: float = Field(default=2.0, ge=0)
    """The same about each axis, in degrees."""
    delay: tuple[int, int] = (1, 2)
    """The fewest and the most control steps by which readings lag. Each episode draws its own."""

    @field_validator("delay")
    @classmethod
    def _in_order(cls, delay: tuple[int, int]) -> tuple[int, int]:
        if not 0 <= delay[0] <= delay[1] <= 100:
            raise ValueError(f"it must rise, from 0 to at most 100, and is {list(delay)}.")
        return delay


class ChordSettings(TaskCfg):
    """The values alone. `ChordCfg` adds what a run does with them."""

    reference: str = Field(default="lift_and_turn", min_length=1)
    """A built-in's name, a ManoSharpaData Parquet file or a folder above it, or an `.npz`."""
    references: tuple[str, ...] | str | None = Field(default=None, min_length=1)
    """Many, for one policy, in place of `reference`: a list of them, or a folder."""
    object_urdf: str | None = None
    """The object's URDF, in place of the one that a Parquet file names or implies."""
    hand_model: str | None = None
    """A `hand.yaml`, or the vendor's folder of Sharpa Wave hands. None uses the generated ones."""
    arm: str | None = Field(default=None, min_length=1)
    """An arm's MJCF or URDF, to carry each hand. None leaves the hands floating."""
    arm_base: tuple[float, ...] | None = None
    """Each arm's x, y, z and yaw, in metres and radians, the right one's first. None searches."""
    arm_flange: str | None = None
    """The site or body at which the arm ends, and the hand stands along z. None finds it."""
    arm_mount: tuple[float, float, float, float, float, float, float] | None = None
    """The palm's position and wxyz quaternion on the flange. None points the fingers outwards."""
    keep_idle_hand: bool = False
    """Whether to simulate, observe and control a hand that touches nothing in the frames used."""
    self_collision: bool = True
    """Whether the links of a hand, and of its arm, collide with each other."""
    hull_vertices: int | None = Field(default=32, ge=4)
    """The most vertices in a convex collision shape. None keeps all, as `plan` does for objects."""
    start_frame: int = Field(default=0, ge=0)
    """The first frame used, counted at the recording's own rate."""
    end_frame: int | None = Field(default=None, ge=1)
    """The last frame used, inclusive. None is the recording's last."""
    speed: float = Field(default=0.5, ge=0.05, le=10)
    """How fast the recording is played, as a multiple of its own speed."""
    plan: bool = False
    """Whether to optimise targets and feedback that carry the objects, and learn on top of them.

    It makes supports solid for the hands, and takes the place of `grip`, `practice_grip`,
    `start_in_grasp` and `start_moving`.
    """
    plan_anchor: bool = True
    """Whether the plan reads the objects' poses, to aim and for feedback. If not, it is blind."""
    plan_seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds that search. `seed` does not, so runs that differ in it share one plan."""
    plan_budget: float = Field(default=1.0, gt=0, le=100)
    """Multiplies the simulation that planning may spend."""
    plan_file: str | None = None
    """A stored plan, or a folder of them for `references`, if it fits. A run sets its own."""
    disturbance: float = Field(default=0.0, ge=0, le=1.5)
    """How far evaluation's worlds differ. At 1: mass ×0.5–2, friction ×0.6–1.2, ±2 cm and ±10°."""
    practice_disturbance: float = Field(default=1.0, ge=0, le=1.5)
    """The same for training's worlds, with `plan` on."""
    practice_slack: float = Field(default=0.0, ge=0, le=1)
    """With `plan` on, half of the training episodes lose a share of its squeeze, up to this."""
    interface: Literal["joints", "grasp"] = "joints"
    """What the policy sees and moves: every joint, or the grasp as a whole, for any clip."""
    tracker: TrackerCfg | None = None
    """Gives a `student` group what real sensors would, and lets the plan read only those."""
    wrist: Literal["tracking", "published"] = "tracking"
    """Stiff with the reference's velocity fed forward, or soft and lagging as published."""
    start_in_grasp: bool = True
    """Whether hands start as recorded, but inside nothing. If not, their fingers start opened."""
    start_moving: bool = False
    """Whether episodes that start past the first frame take the reference's velocities."""
    hard_start_share: float = Field(default=0.0, ge=0, le=1)
    """The share of episodes that start up to a second before a frame where worlds have failed."""
    grip: float = Field(default=1.0, ge=0)
    """The scale of the grip feed-forward. 1 would just carry the object, and 0 turns it off."""
    practice_grip: float = Field(default=0.0, ge=0)
    """If above `grip`, each training episode draws its grip's scale from between the two."""
    settle_steps: int = Field(default=0, ge=0)
    """Control steps at an episode's start for which the object is held and the frame frozen."""
    stages: tuple[Stage, ...] = (Stage(),)
    """The curriculum, as a list of stages whose starts rise from 0. Only training follows it."""
    assist_inertia_cap: float | None = Field(default=2.5, gt=0)
    """The virtual controller takes no axis's inertia as more than this many times the true one."""
    hinge_limit: float | None = Field(default=0.3, gt=0)
    """An articulated object's angle may be off by this many radians before the episode fails."""
    reward_weights: RewardWeights = RewardWeights()
    """Each reward term's weight, per second."""
    eval_jitter: float = Field(default=0.003, ge=0)
    """In evaluation the object's start moves by up to this along each axis, in metres."""

    @model_validator(mode="after")
    def _has_what_its_keys_need(self) -> Self:
        for key in ("arm_base", "arm_flange", "arm_mount"):
            if getattr(self, key) and not self.arm:
                raise ValueError(f"{key} needs task.arm, the arm's model.")
        if self.arm_mount and not any(self.arm_mount[3:]):
            raise ValueError("arm_mount must end in a quaternion, such as 1, 0, 0, 0.")
        return self

    @model_validator(mode="after")
    def _stages_in_order(self) -> Self:
        starts = [stage.start for stage in self.stages]
        if starts[:1] != [0] or any(a >= b for a, b in pairwise(starts)):
            raise ValueError(f"the stages' starts must rise from 0, and are {starts}.")
        return self
