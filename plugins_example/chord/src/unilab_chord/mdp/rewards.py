"""Reward terms. Each is (num_envs,), and `task.reward_weights` has a key for each."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.control.criteria import failure_conditions, position_errors
from unilab_chord.mdp.actions import OffsetAction
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.relative import fingertip_slip
from unilab_chord.mdp.tracking import axis_points, point_errors
from unilab_chord.scene.wrenches import WrenchScores, WrenchSupport, compare_supports
from unilab_chord.settings import ChordSettings
from unilab_core import TermContext, mdp
from unilab_core.managers import Command, RewardTerm

_KEYPOINT_SCALE, _POSITION_SCALE = 0.1, 0.04


class ContactComparison(Command):
    """Compares the contacts' wrenches with the reference's, once a step for three reward terms."""

    def __init__(self, runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> None:
        self._parts, self._playback = parts, playback
        bodies = range(len(parts.objects.names))
        self._supports = [WrenchSupport(body, 1.0, runtime.device) for body in bodies]
        self._radii = playback.by_clip(lambda clip: [b.radius for b in clip.reference.bodies])
        self._scores: WrenchScores | None = None

    @property
    def scores(self) -> WrenchScores:
        """The scores of the last physics step's contacts against the current frame's."""
        if self._scores is None:
            objects = self._parts.objects
            frames = objects.pos_w[:, None], objects.quat_w[:, None]
            points_b, directions_b = self._parts.contacts_in_frames(*frames)
            points_b = points_b / self._radii[self._playback.clip, None, :, None, None]
            by_body = [
                support(points_b[:, :, body], directions_b[:, :, body])
                for body, support in enumerate(self._supports)
            ]
            self._scores = compare_supports(self._playback.now.support, torch.stack(by_body, 2))
        return self._scores

    def advance(self) -> None:
        self._scores = None

    def reset(self, mask: Tensor) -> None:
        self._scores = None


def object_keypoints(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Reward the objects' poses at points 1 m out, where 0.1 rad costs as much as 8 cm."""
    objects = parts.objects
    errors = point_errors(objects.pos_w, objects.quat_w, playback, axis_points(1.0, runtime.device))
    return (errors / -_KEYPOINT_SCALE).exp().mean((1, 2))


def object_position(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Reward the objects' positions, which the keypoints would trade for a better angle."""
    return (position_errors(parts.tracked, playback.recorded) / -_POSITION_SCALE).exp().mean(1)


def object_margin(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Reward the margin to the nearest of the objects' failure limits: 1 on track, and 0 at it."""
    pair = parts.tracked, playback.recorded
    conditions = failure_conditions(playback.hinge_limit)
    del conditions["wrist_strayed"]
    fractions = [each.errors(*pair) / each.limit for each in conditions.values()]
    return 1 - torch.cat(fractions, 1).amax(1).clamp_max(1)


def hand_keypoints(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Reward the positions of the palms and the distal links."""
    errors = vector_norm(parts.keypoints.pos_w - playback.now.hand_keypoints, dim=-1)
    return (errors / -_KEYPOINT_SCALE).exp().mean(1)


def finger_joints(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Reward the joints' angles."""
    goal = playback.now.finger_pos
    return (-vector_norm(goal - parts.fingers.pos.view_as(goal), dim=-1)).exp().mean(1)


def wrench_support(runtime: TermContext, contacts: ContactComparison) -> Tensor:
    """Reward contacts that could exert the same wrenches as the reference's."""
    return contacts.scores.support


def missed_contact(runtime: TermContext, contacts: ContactComparison) -> Tensor:
    """Measure the fraction of the reference's wrench directions that no contact supports."""
    return contacts.scores.missed


def unintended_contact(runtime: TermContext, contacts: ContactComparison) -> Tensor:
    """Measure the contact between hands and bodies that do not touch in the reference."""
    return contacts.scores.unintended


def action_rate(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """Measure the squared change of the stretched action since the last step."""
    return (residual.stretched - residual.previous).square().sum((1, 2))


def action_size(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """Measure the squared norm of the stretched action."""
    return residual.stretched.square().sum((1, 2))


PUBLISHED_TERMS: dict[str, Callable[..., Tensor]] = {
    "object_keypoints": object_keypoints,
    "object_position": object_position,
    "hand_keypoints": hand_keypoints,
    "finger_joints": finger_joints,
    "wrench_support": wrench_support,
    "missed_contact": missed_contact,
    "unintended_contact": unintended_contact,
    "termination": mdp.terminated,
    "action_rate": action_rate,
    "action_size": action_size,
}
_OPTIONAL_TERMS: dict[str, Callable[..., Tensor]] = {
    "object_margin": object_margin,
    "fingertip_slip": fingertip_slip,
}


def reward_terms(cfg: ChordSettings) -> dict[str, RewardTerm]:
    """Return the published terms, and the others that have a weight in some stage.

    The `relative` interface leaves out the unweighted published ones too, which are slow.
    """
    weights = dict(cfg.reward_weights)
    used = {name for name in weights if weights[name]}
    used |= {name for stage in cfg.stages for name in stage.reward_weights}
    used |= {"termination"} if cfg.interface == "relative" else PUBLISHED_TERMS.keys()
    terms = PUBLISHED_TERMS | _OPTIONAL_TERMS
    return {name: RewardTerm(terms[name], weight=weights[name]) for name in terms if name in used}


def log_rewards(runtime: TermContext) -> dict[str, Tensor]:
    """Log each weighted term, and their sum with and without the termination's."""
    rewards = runtime.rewards
    weighted = runtime.step_dt * rewards.weights.unsqueeze(1) * rewards.values
    log = dict(zip(rewards.names, weighted, strict=True))
    log["total"] = weighted.sum(0)
    log["dense"] = log["total"] - log.get("termination", 0)
    return {f"ChordReward/{name}": value for name, value in log.items()}
