"""Takes clips through `unilab-chord import` and `plan`, each with an empty cache, and scores them.

Each result is kept as soon as it is known, so a stopped benchmark resumes, whatever has changed in
the source since. Remove its folder under runs/benchmarks to start again, or a clip's folder to
repeat that clip. With `UNILAB_KEPT_ONLY=1` nothing is planned, and what is kept is summed up.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import psutil

from benchmarks.clips import Clip
from benchmarks.measure import command, report
from unilab_core.sim import usable_cores

Result = dict[str, Any]
FOLDER = Path("runs", "benchmarks").absolute()

# A process of its own, since it may be another version's. One serves both, as start-up is slow.
_RESCORE = """
import json, sys
from unilab_rl import evaluate_zero

conditions, keys = json.loads(sys.argv[1]), sys.argv[2:]
scores = {name: evaluate_zero("chord_bimanual", [*keys, *own]) for name, own in conditions.items()}
print(json.dumps(scores))
"""
_CONDITIONS = {
    "exact": ["task.eval_jitter=0", "eval.episodes=1", "env.num_envs=1"],
    "disturbed": ["task.disturbance=1", "eval.episodes=32", "env.num_envs=32"],
}


class _CommandError(Exception):
    pass


class _Finished(NamedTuple):
    said: str
    seconds: float
    peak_gb: float


@dataclass(frozen=True)
class Trials:
    """One way to import and plan, and where its results are kept."""

    folder: Path
    keys: tuple[str, ...] = ()
    hand_model: Path | None = None
    sources: tuple[Path, ...] = ()
    """Of another version, which is run in place of this one."""
    label: str = ""

    def reference(self, name: str) -> Path:
        return self.folder / name / "reference.npz"

    def environment(self, name: str) -> dict[str, str]:
        own = {"XDG_CACHE_HOME": str(self.folder / name / "cache")}
        if self.sources:
            own["PYTHONPATH"] = os.pathsep.join(map(str, self.sources))
        return os.environ | own

    def result(self, clip: Clip) -> Result | None:
        """A failed command gives an `error` alone. That is not kept, so it is tried again."""
        path = self.folder / clip.name / "trial.json"
        if os.environ.get("UNILAB_KEPT_ONLY") and not path.exists():
            return None
        try:
            return kept(path, lambda: self._tried(clip))
        except _CommandError as error:
            return {"error": str(error)}

    def _tried(self, clip: Clip) -> Result:
        reference, env = self.reference(clip.name), self.environment(clip.name)
        reference.unlink(missing_ok=True)
        shutil.rmtree(env["XDG_CACHE_HOME"], ignore_errors=True)
        flags, keys = clip.import_flags, list(self.keys)
        flags.append("--quat=wxyz")
        if self.hand_model:
            flags.append(f"--hand-model={self.hand_model}")
            keys.append(f"task.hand_model={self.hand_model}")

        def step(name: str, line: list[str]) -> _Finished:
            return _watched(line, env, reference.with_name(f"{name}.log"))

        imported = step("import", command("unilab-chord", "import", clip.arrays, reference, *flags))
        planned = step("plan", command("unilab-chord", "plan", reference, "--json", *keys))
        keys.append(f"task.reference={reference}")
        scored = step("score", [sys.executable, "-c", _RESCORE, json.dumps(_CONDITIONS), *keys])
        return {
            **json.loads(planned.said),
            **json.loads(scored.said.splitlines()[-1]),
            "import_seconds": imported.seconds,
            "plan_seconds": planned.seconds,
            "peak_gb": max(imported.peak_gb, planned.peak_gb),
        }


def run(
    members: Sequence[Clip],
    versions: Sequence[Trials],
    clip_per_core: bool = False,
    kind_of: Callable[[str], str] | None = None,
) -> list[dict[str, Result]]:
    """Print each clip as it ends, then a summary, even on Ctrl-C.

    A clip's versions run back to back, so that they meet the same load. Returns each version's
    results by clip, without those whose commands failed.
    """
    if clip_per_core:  # a plan does not depend on its threads
        versions = [replace(each, keys=(*each.keys, "env.threads=1")) for each in versions]
    rows: dict[str, list[Result]] = {}
    stopped = Event()

    def work(clip: Clip) -> None:
        row = []
        for version in versions:
            if stopped.is_set() or not (result := version.result(clip)) or stopped.is_set():
                return
            row.append(result)
            title = f"{clip.name} {version.label}".strip()
            print(f"  {title}: {_line(result)}\n", end="", flush=True)  # whole, among threads
        rows[clip.name] = row

    pool = ThreadPoolExecutor(usable_cores() if clip_per_core else 1)
    try:
        list(pool.map(work, members))
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
        columns = [{name: rows[name][i] for name in sorted(rows)} for i in range(len(versions))]
        for version, results in zip(versions, columns, strict=True):
            print(f"\n  {len(rows)} of {len(members)} clips {version.label}".rstrip())
            _summarise(results, kind_of)
    return [_completed(results) for results in columns]


def kept(path: Path, work: Callable[[], Result]) -> Result:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".partial")
        draft.write_text(json.dumps(work(), default=str))  # a run has its folder
        draft.replace(path)
    return json.loads(path.read_text())


def seconds(result: Result) -> float:
    return result["import_seconds"] + result["plan_seconds"]


def _watched(line: list[str], env: Mapping[str, str], log: Path) -> _Finished:
    """Memory is sampled: the kernel's peak omits workers, and starts from this process's size."""
    start, peak, said = time.perf_counter(), 0, None
    with log.open("w") as errors:
        process = subprocess.Popen(line, env=env, stdout=subprocess.PIPE, stderr=errors, text=True)
    own = psutil.Process(process.pid)
    while said is None:
        try:
            said, _ = process.communicate(timeout=0.2)
        except subprocess.TimeoutExpired:
            with suppress(psutil.NoSuchProcess):
                family = own, *own.children(recursive=True)
                peak = max(peak, sum(each.memory_info().rss for each in family))
    if process.returncode:
        last = log.read_text().strip().rpartition("\n")[2]
        raise _CommandError(f"{log.stem} ended with status {process.returncode}: {last} ({log})")
    return _Finished(said, time.perf_counter() - start, peak / 1e9)


def _line(result: Result) -> str:
    if "error" in result:
        return result["error"]
    plan = result["plan"]
    return (
        f"{'passes' if result['exact']['solved'] else 'fails'}, "
        f"{'solved' if plan['solved'] else 'unsolved'} ({_scores(plan)}), "
        f"hand {plan['hand_error_cm']:.1f} cm, "
        f"disturbed {result['disturbed']['success_rate']:.2f}, "
        f"{result['import_seconds']:.0f} + {result['plan_seconds']:.0f} s, "
        f"{result['peak_gb']:.2f} GB"
    )


def _scores(plan: Result) -> str:
    return f"success {plan['success_rate']:.2f}, MPPE {plan['mppe_cm']:.2f} cm"


def _completed(results: Mapping[str, Result]) -> dict[str, Result]:
    return {name: result for name, result in results.items() if "error" not in result}


def _counts(results: Mapping[str, Result]) -> str:
    """A clip whose command failed neither passes nor is solved."""
    done = _completed(results).values()
    passed, solved = (sum(result[key]["solved"] for result in done) for key in ("exact", "plan"))
    return f"{passed} of {len(results)} pass, and {solved} solved"


def _summarise(results: Mapping[str, Result], kind_of: Callable[[str], str] | None) -> None:
    if not results:
        return
    print(f"  {_counts(results)}")
    if kind_of:
        for kind in sorted(set(map(kind_of, results))):
            print(f"    {kind}:", _counts({n: r for n, r in results.items() if kind_of(n) == kind}))
    if done := list(_completed(results).values()):
        report("hand error", (result["plan"]["hand_error_cm"] for result in done), "cm")
        if passing := [result["plan"] for result in done if result["exact"]["solved"]]:
            report("  of those that pass", (plan["hand_error_cm"] for plan in passing), "cm")
            report("MPPE of those that pass", (plan["mppe_cm"] for plan in passing), "cm")
        report("import and plan", map(seconds, done), "s")
        print(f"  {'  in all':<50} {sum(map(seconds, done)):,.0f} s")
        report("peak memory", (result["peak_gb"] for result in done), "GB")
        success = sum(result["disturbed"]["success_rate"] for result in done) / len(results)
        print(f"  {'mean disturbed success':<50} {success:.2f}")
        print(f"  {'solved by replay alone':<50} {sum(r['replay']['solved'] for r in done)}")
    for name, result in results.items():
        if "error" in result:
            print(f"    {name}: {result['error']}")
        elif not result["plan"]["solved"]:
            print(f"    {name} ({_scores(result['plan'])}): {result['shortfall']}")
    sys.stdout.flush()
