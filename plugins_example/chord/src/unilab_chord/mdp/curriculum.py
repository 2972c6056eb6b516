"""The staged curriculum."""

from bisect import bisect_right

from unilab_chord.mdp.playback import Playback
from unilab_chord.settings import ChordSettings
from unilab_core import TermContext


def follow_stages(
    runtime: TermContext, environment_steps: int, playback: Playback, cfg: ChordSettings
) -> int:
    """Enter the stage that `environment_steps` falls in, and return its index."""
    index = bisect_right(cfg.stages, environment_steps, key=lambda stage: stage.start) - 1
    if index != playback.stage_index or environment_steps == 0:
        playback.stage_index = index
        weights = dict(cfg.reward_weights) | cfg.stages[index].reward_weights
        for name, weight in weights.items():
            runtime.rewards.set_weight(name, weight)
    return index


def publish(runtime: TermContext, playback: Playback) -> dict[str, float]:
    return {
        "stage": playback.stage_index,
        "assist": playback.stage.assist,
        "first_frame_share": playback.stage.first_frame_share,
    }
