"""The keys of the `task` section, which every layer may read."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from unilab_core import Config, TaskCfg
from unilab_core.errors import unknown


class RewardWeights(Config):
    """The rewards' weights per second. A step earns 0.05 s times the weighted sum of the terms."""

    object_keypoints: float = 20.0
    """The weight on the objects' poses, measured at points 1 m out. The term is 0 to 1."""
    object_position: float = 0.0
    """The weight on the objects' positions alone. The term is 0 to 1."""
    hand_keypoints: float = 0.25
    """The weight on the positions of the palms and the distal links. The term is 0 to 1."""
    finger_joints: float = 0.25
    """The weight on the finger joints' angles. The term is 0 to 1."""
    wrench_support: float = 10.0
    """The weight on contacts that could exert the reference's wrenches. The term is 0 to 1."""
    missed_contact: float = -1.0
    """The weight on the fraction of the reference's wrench directions that no contact supports."""
    unintended_contact: float = -10.0
    """The weight on contact between a hand and a body that do not touch in the reference."""
    termination: float = -100.0
    """The weight on the one step in which an episode fails, so that −100 costs 5."""
    action_rate: float = -0.005
    """The weight on the squared change of the stretched action from one step to the next."""
    action_size: float = -0.002
    """The weight on the squared norm of the stretched action."""
    object_margin: float = 0.0
    """The weight on the objects' margin to their nearest failure limit. The term is 0 to 1."""
    fingertip_slip: float = 0.0
    """The weight on the fingertips' distance from their planned places. The term is 0 to 1."""


class Stage(Config):
    """One stage of the curriculum."""

    start: int = Field(default=0, ge=0)
    """The environment step at which the stage begins, summed over the envs."""
    assist: float = Field(default=0.0, ge=0, le=1)
    """The virtual object controller's gain λ. At 0 it is off, and at 1 it carries the objects."""
    first_frame_share: float = Field(default=0.1, ge=0, le=1)
    """The fraction p₀ of episodes that start at the first frame, once `assist` is below 0.1."""
    reward_weights: dict[str, float] = Field(default_factory=dict)
    """The weights that differ from `task.reward_weights` in this stage."""

    @field_validator("reward_weights")
    @classmethod
    def _check_terms(cls, weights: dict[str, float]) -> dict[str, float]:
        for name in weights.keys() - RewardWeights.model_fields.keys():
            raise ValueError(unknown("reward term", name, RewardWeights.model_fields))
        return weights


class TrackerCfg(Config):
    """The errors of a simulated object tracker."""

    position_noise: float = Field(default=0.003, ge=0)
    """The standard deviation of a tracked position along each axis, in metres."""
    angle_noise: float = Field(default=2.0, ge=0)
    """The standard deviation of a tracked orientation about each axis, in degrees."""
    delay: tuple[int, int] = (1, 2)
    """The range of the tracker's latency, in control steps. Each episode samples its own."""

    @field_validator("delay")
    @classmethod
    def _check_delay(cls, delay: tuple[int, int]) -> tuple[int, int]:
        if not 0 <= delay[0] <= delay[1] <= 100:
            raise ValueError(f"it must rise, from 0 to at most 100, and is {list(delay)}.")
        return delay


class CamerasCfg(Config):
    """The colour cameras: `front`, which is fixed, and one on each wrist."""

    width: int = Field(default=320, ge=16, le=4096, multiple_of=2)
    """The images' width in pixels."""
    height: int = Field(default=240, ge=16, le=4096, multiple_of=2)
    """The images' height in pixels."""
    front_pos: tuple[float, float, float] | None = None
    """The fixed camera's position in the world, in metres. None faces the robot from above."""
    right_wrist_pos: tuple[float, float, float] | None = None
    """The right hand's camera in its palm's frame, in metres. None is beside the thumb."""
    left_wrist_pos: tuple[float, float, float] | None = None
    """The left hand's camera, in the same way."""
    randomize: bool = True
    """Whether each episode has its own lighting, and colours for the objects and the table."""


ARM_KEYS = ("arm_base", "arm_flange", "arm_mount", "arm_speed_limits", "arm_acceleration_limits")
"""The keys that describe `task.arm`, and mean nothing without it."""


class ChordSettings(TaskCfg):
    """The task's values. `ChordCfg` adds what a run does with them."""

    reference: str = Field(default="heavy_handover", min_length=1)
    """The recording: a built-in's name, an `.npz`, or a ManoSharpaData Parquet file or folder."""
    references: tuple[str, ...] | str | None = Field(default=None, min_length=1)
    """Several recordings for one policy, as a list or a folder, in place of `reference`."""
    object_urdf: str | None = None
    """The object's URDF, in place of the one that a Parquet file names or implies."""
    hand_model: str | None = None
    """The hands: a `hand.yaml`, or the vendor's Sharpa Wave folder. None generates them."""
    arm: str | None = Field(default=None, min_length=1)
    """The MJCF or URDF of an arm that carries each hand. None leaves the hands floating."""
    arm_base: tuple[float, ...] | None = None
    """Each arm's base as x, y, z and yaw, in metres and radians, right first. None searches."""
    arm_flange: str | None = None
    """The arm's site or body on which the hand is mounted, along its z axis. None detects it."""
    arm_mount: tuple[float, float, float, float, float, float, float] | None = None
    """The palm's position and wxyz quaternion on the flange. None points the fingers outwards."""
    arm_speed_limits: tuple[PositiveFloat, ...] | PositiveFloat | None = None
    """The arm's speed limits in rad/s: one, or one for each joint. None takes the model's."""
    arm_acceleration_limits: tuple[PositiveFloat, ...] | PositiveFloat | None = None
    """The arm's acceleration limits in rad/s²: one, or one for each joint. None is no limit."""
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
    """The playback speed, as a multiple of the recording's own."""
    plan: bool = False
    """Whether to run trajectory optimisation first, and learn a residual on top of its plan.

    It makes supports solid for the hands, and takes the place of `grip`, `train_grip`,
    `start_in_grasp` and `start_moving`.
    """
    plan_anchor: bool = True
    """Whether the plan reads the objects' poses for anchoring and feedback, or runs open-loop."""
    plan_seed: int = Field(default=0, ge=0, lt=2**32)
    """The planner's seed. Runs that differ only in `seed` share one plan."""
    plan_budget: float = Field(default=1.0, gt=0, le=100)
    """The factor on the number of simulated steps that planning may spend."""
    plan_file: str | None = None
    """A stored plan, or a folder of them for `references`, used if it fits. A run sets its own."""
    disturbance: float = Field(default=0.0, ge=0, le=1.5)
    """The scale of domain randomisation in evaluation.

    At 1, the mass varies by ×0.5–2, the friction by ×0.6–1.2, and the start by ±2 cm and ±10°.
    """
    train_disturbance: float = Field(default=1.0, ge=0, le=1.5)
    """The scale of domain randomisation in training with a plan, in the units of `disturbance`."""
    train_slack: float = Field(default=0.0, ge=0, le=1)
    """The largest fraction of the plan's squeeze that half of the training episodes lose."""
    interface: Literal["relative", "joints", "grasp"] = "joints"
    """What the policy observes and controls: errors from the plan, every joint, or each grasp.

    Unless you set it, a preset chooses `relative` for one planned clip and `grasp` for many.
    """
    tracker: TrackerCfg | None = None
    """A noisy, delayed object tracker, which the plan's feedback and a `student` group then use."""
    cameras: CamerasCfg | None = None
    """A fixed colour camera and one on each wrist, for datasets. No policy here observes them."""
    wrist: Literal["tracking", "published"] = "tracking"
    """The wrist's controller: stiff with velocity feed-forward, or soft as published."""
    start_in_grasp: bool = True
    """Whether hands start as recorded, free of penetration. If not, their fingers start opened."""
    start_moving: bool = False
    """Whether episodes that start past the first frame take the reference's velocities."""
    hard_start_share: float = Field(default=0.0, ge=0, le=1)
    """The fraction of episodes that start up to a second before a frame where envs have failed."""
    grip: float = Field(default=1.0, ge=0)
    """The scale of the feed-forward grip without a plan. At 1 it would just carry the object."""
    train_grip: float = Field(default=0.0, ge=0)
    """The largest grip in training. Above `grip`, each episode samples a scale between the two."""
    settle_steps: int = Field(default=0, ge=0)
    """The control steps for which an episode starts with its objects held and its frame frozen."""
    stages: tuple[Stage, ...] = (Stage(),)
    """The curriculum, as a list of stages whose starts rise from 0. Only training follows it."""
    assist_inertia_cap: float | None = Field(default=2.5, gt=0)
    """The cap on the virtual object controller's inertia, as a multiple of each axis's true one."""
    hinge_limit: float | None = Field(default=0.3, gt=0)
    """The error of an articulated object's angle at which an episode fails, in radians."""
    reward_weights: RewardWeights = RewardWeights()
    """Each reward term's weight, per second."""
    eval_jitter: float = Field(default=0.003, ge=0)
    """The largest random shift of an object's start along each axis in evaluation, in metres."""

    @model_validator(mode="after")
    def _check_arm_keys(self) -> Self:
        for key in ARM_KEYS:
            if getattr(self, key) and not self.arm:
                raise ValueError(f"{key} needs task.arm, the arm's model.")
        stages = (stage.reward_weights for stage in self.stages)
        slips = self.reward_weights.fingertip_slip or any("fingertip_slip" in w for w in stages)
        if slips and self.interface != "relative":
            raise ValueError("the reward fingertip_slip needs task.interface=relative.")
        if self.arm_mount and not any(self.arm_mount[3:]):
            raise ValueError("arm_mount must end in a quaternion, such as 1, 0, 0, 0.")
        return self

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        starts = [stage.start for stage in self.stages]
        if starts[:1] != [0] or any(a >= b for a, b in pairwise(starts)):
            raise ValueError(f"the stages' starts must rise from 0, and are {starts}.")
        return self
