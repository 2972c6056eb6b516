"""How the cost of opening a recording grows with its length."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.learning import DATA
from benchmarks.measure import command, report

_SECONDS_AND_MEMORY = """
import resource, sys, time, unilab_core, unilab_chord.task, unilab_chord.recordings.parquet
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
start, before = time.perf_counter(), peak()
task = {"reference": sys.argv[1], "plan": False}
unilab_core.make("chord_bimanual", {"task": task, "env.num_envs": 1})
print(time.perf_counter() - start, peak() - before)
"""


def loading(repeats: int) -> None:
    """`box_lift` repeated end to end, from the Parquet file to an environment."""
    if not DATA:
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    with tempfile.TemporaryDirectory() as folder:
        assets = shutil.copytree(Path(DATA, "assets"), Path(folder, "assets"))
        (path,) = assets.glob("*/synthetic/processed/**/*.parquet")
        (row,) = pq.ParquetFile(path).read().to_pylist()
        frames = len(row["object_body_position"])
        series = [k for k, v in row.items() if isinstance(v, list) and len(v) == frames]
        for times in (10, 100):
            path.unlink()
            pq.write_table(pa.Table.from_pylist([row | {k: row[k] * times for k in series}]), path)
            line = command("python", "-c", _SECONDS_AND_MEMORY, path)
            samples = [subprocess.check_output(line).split() for _ in range(repeats)]
            report(f"{frames * times:,} frames", (float(seconds) for seconds, _ in samples), "s")
            report("added memory", (float(memory) for _, memory in samples), "MB")


BENCHMARKS = {"loading": loading}
