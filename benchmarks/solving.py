"""How many real clips `unilab-chord import` and `plan` solve. One seed, whatever `--repeats` is.

A clip is *solved* with its start moved by 3 mm, as `plan` scores it. It *passes* if one episode
from the recorded start is solved, which is what published work counts. Hand error is the distance
from the person's keypoints. `UNILAB_CLIPS` restricts any of these to some clips.
"""

import os
import subprocess
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import clips, trials
from benchmarks.arctic import arctic, kind_of
from benchmarks.clips import Clip
from benchmarks.measure import command
from benchmarks.trials import FOLDER, Trials


def arctic_report(repeats: int) -> None:
    """The 34 short clips that nothing was tuned on."""
    _in_turn(arctic("report"), Trials(FOLDER / "arctic"))


def arctic_whole(repeats: int) -> None:
    """Five whole takes, of 17 to 31 s."""
    _in_turn(arctic("whole"), Trials(FOLDER / "arctic_whole"))


def arctic_tune(repeats: int) -> None:
    _in_turn(arctic("tune"), Trials(FOLDER / "arctic_tune"))


def arctic_full_speed(repeats: int) -> None:
    _in_turn(arctic("tune"), Trials(FOLDER / "arctic_full_speed", keys=("task.speed=1",)))


def arctic_allegro(repeats: int) -> None:
    if (data := clips.folder_named("UNILAB_TEST_DATA")) and (tune := arctic("tune")):
        folder = FOLDER / "arctic_allegro"
        spec = _two_allegros(data / "robots" / "wonik_allegro", folder / "hand.yaml")
        _in_turn(tune, Trials(folder, hand_model=spec))


def arctic_sharpa(repeats: int) -> None:
    """With the vendor's meshes."""
    if data := clips.folder_named("UNILAB_TEST_DATA"):
        _in_turn(arctic("tune"), Trials(FOLDER / "arctic_sharpa", hand_model=data / "sharpa_wave"))


def one_handed(repeats: int) -> None:
    """DexYCB and MyoDM, one clip on each core.

    `UNILAB_BASELINE` may name a checkout of another version, to run each clip right after this one.
    """
    if not (members := clips.chosen(clips.one_handed())):
        return
    versions = [Trials(FOLDER / "one_handed")]
    if baseline := os.environ.get("UNILAB_BASELINE"):
        versions = _against(Path(baseline).expanduser().resolve())
    ours, *others = trials.run(members, versions, clip_per_core=True)
    for theirs in others:
        if both := ours.keys() & theirs.keys():
            now, then = (sum(trials.seconds(each[n]) for n in both) for each in (ours, theirs))
            print(f"\n  Total time over the baseline's, on {len(both)} clips: {now / then:.2f}")


def _in_turn(members: Sequence[Clip], version: Trials) -> None:
    """One clip at a time on all cores, as a user waits for it.

    `UNILAB_CLIP_PER_CORE=1` gives the same plans sooner, and the times of one core.
    """
    if per_core := bool(os.environ.get("UNILAB_CLIP_PER_CORE")):
        version = replace(version, folder=version.folder / "clip_per_core")
    if chosen := clips.chosen(members):
        trials.run(chosen, [version], per_core, kind_of)


def _against(checkout: Path) -> list[Trials]:
    # Python would fall back on this version unannounced.
    if not (checkout / "plugins_example/chord/src").is_dir():
        raise SystemExit(f"UNILAB_BASELINE must name a checkout of UniLab, and {checkout} is none.")
    sources = (*checkout.glob("*/src"), *checkout.glob("plugins_example/*/src"))
    # Times compare only within a run, so each baseline has its own results of this version too.
    folder = FOLDER / f"one_handed_against_{checkout.name}_{zlib.crc32(bytes(checkout)):08x}"
    return [
        Trials(folder / "this", label="(this version)"),
        Trials(folder / "baseline", sources=sources, label="(baseline)"),
    ]


def _two_allegros(models: Path, spec: Path) -> Path:
    if not spec.exists():
        pair = models / "right_hand.xml", models / "left_hand.xml"
        line = command("unilab-chord", "hand", *pair, spec)
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    return spec


BENCHMARKS = {
    "arctic": arctic_report,
    "arctic_whole": arctic_whole,
    "arctic_tune": arctic_tune,
    "arctic_full_speed": arctic_full_speed,
    "arctic_allegro": arctic_allegro,
    "arctic_sharpa": arctic_sharpa,
    "one_handed": one_handed,
}
