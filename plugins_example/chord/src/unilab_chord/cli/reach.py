"""Where an arm would stand for a recording, and the frames that it cannot reach."""

from collections.abc import Iterator
from dataclasses import replace

from unilab_chord.fitting.placement import IN_REACH, place_arms
from unilab_chord.hands.arms import ArmModel
from unilab_chord.recordings.findings import in_frames
from unilab_chord.recordings.selection import Selection


def reach_report(selection: Selection, arm: ArmModel) -> Iterator[str]:
    """For the whole recording, in its own frames."""
    whole = selection.whole
    if selection.rig.sides != whole.motion.sides:
        whole = replace(whole, motion=whole.motion.without_idle_hand())
    placement = place_arms(replace(selection, reference=whole))
    numbers = ",".join(f"{number:g}" for number in placement.bases.ravel())
    how = "as given" if selection.cfg.arm_base else "as found"
    yield f"Arm: {', '.join(arm.joints)}, with the hand on {arm.flange.name} (task.arm_flange)"
    yield f"Arm: stands at task.arm_base=[{numbers}], {how}"
    for side, misses in zip(whole.motion.sides, placement.misses.swapaxes(0, 1), strict=True):
        if (beyond := (misses > IN_REACH).any(1)).any():
            worst = int((misses / IN_REACH).max(1).argmax())
            yield (
                f"{side.title()} wrist out of the arm's reach {in_frames(beyond)}. Worst: "
                f"{100 * misses[worst, 0]:.1f} cm and {misses[worst, 1]:.2f} rad at frame {worst}."
            )
        else:
            yield f"The arm reaches the {side} wrist in every frame."
