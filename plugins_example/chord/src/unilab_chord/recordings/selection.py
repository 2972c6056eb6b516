"""The part of a recording that a config selects, and the hands that perform it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unilab_chord.hands.arms import ArmModel
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import WRISTS, Rig
from unilab_chord.physics.surfaces import Collisions
from unilab_chord.recordings.loading import load_reference
from unilab_chord.reference import Reference
from unilab_chord.scene import STEP_DT
from unilab_chord.settings import ChordSettings


@dataclass(frozen=True)
class Selection:
    cfg: ChordSettings
    model: HandModel
    whole: Reference
    """As it was recorded."""
    reference: Reference
    """The chosen frames and hands, at the control rate."""
    recorded_frames: np.ndarray
    """Where each control step falls among the recording's own frames."""
    rig: Rig
    """On floating wrists, even if there is an `arm`."""
    arm: ArmModel | None

    @classmethod
    def of(cls, cfg: ChordSettings, like: Self | None = None) -> Self:
        """It shares the robot of the one that it is `like`, which differs only in its recording."""
        model = like.model if like else HandModel.find(cfg.hand_model)
        arm = like.arm if like else ArmModel.read(cfg.arm, cfg.arm_flange) if cfg.arm else None
        whole = load_reference(cfg.reference, model.spec.joints, cfg.object_urdf)
        chosen = whole.motion.between(cfg.start_frame, cfg.end_frame)
        motion = chosen.resampled(STEP_DT, cfg.speed)
        if not cfg.keep_idle_hand:
            motion = motion.without_idle_hand()
        collisions = Collisions(
            cfg.self_collision, cfg.hull_vertices, solid_supports=cfg.plan, whole_objects=cfg.plan
        )
        shared = like.rig if like and like.rig.sides == motion.sides else None
        return cls(
            cfg,
            model,
            whole,
            replace(whole, motion=motion),
            cfg.start_frame + chosen.frames_played(STEP_DT, cfg.speed),
            shared or Rig(model, motion.sides, WRISTS[cfg.wrist], collisions),
            arm,
        )

    @property
    def hinge_limit(self) -> float | None:
        return self.cfg.hinge_limit if self.reference.hinge else None
