"""The staged curriculum."""

from bisect import bisect_right

from unilab_chord.mdp.playback import playback
from unilab_chord.settings import ChordSettings
from unilab_core import ManagerRuntime


def follow_stages(runtime: ManagerRuntime, environment_steps: int, cfg: ChordSettings) -> int:
    index = bisect_right(cfg.stages, environment_steps, key=lambda stage: stage.start) - 1
    if index != playback(runtime).stage_index or environment_steps == 0:
        playback(runtime).stage_index = index
        for name, weight in (dict(cfg.reward_weights) | cfg.stages[index].reward_weights).items():
            runtime.rewards.set_weight(name, weight)
    return index


def publish(runtime: ManagerRuntime) -> dict[str, float]:
    state = playback(runtime)
    return {
        "stage": state.stage_index,
        "assist": state.stage.assist,
        "first_frame_share": state.stage.first_frame_share,
    }
