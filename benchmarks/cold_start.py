"""How long Newton's first use compiles. Run it with `PYTHONPATH=.venv/newton`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

from benchmarks.measure import report
from unilab_core.sim import usable_cores

_ARCHITECTURE = 90


def newton_cold_start(repeats: int) -> None:
    """CHORD's modules are compiled for an H100, which Warp does with no GPU. Once each.

    Those that building the solver compiles come one after another, and then those of a step side
    by side. The baseline has Newton's gradients, and takes all of them one after another.
    """
    if not find_spec("newton"):
        print("  Skipped: Newton is not installed.")
        return
    for way in ("baseline", "shipped"):
        line = [sys.executable, "-m", "benchmarks.cold_start", way]
        said = subprocess.run(line, check=True, capture_output=True, text=True).stdout
        modules, seconds = said.split()[-2:]
        report(f"{way}, {modules} modules for sm_{_ARCHITECTURE}", [float(seconds)], "s")


def _compile_for_cuda(shipped: bool) -> None:
    import warp as wp

    if not shipped:
        import newton.solvers  # noqa: F401 (so that its modules are defined with their gradients)

    from unilab_core import make
    from unilab_core.sim.backends.newton import backend, device

    def loaded_so_far() -> list[object]:
        return [module for module in wp._src.context.user_modules.values() if module.execs]  # noqa: SLF001

    side_by_side: list[object] = []

    def note_and_compile(work: Callable[[], None], on: wp.Device) -> None:
        before = loaded_so_far()
        device.compile_ahead(work, on)
        side_by_side.extend(m for m in loaded_so_far() if shipped and m not in before)

    backend.compile_ahead = note_and_compile
    make("chord_bimanual", ["task.plan=false", "env.backend=newton", "env.num_envs=2"]).reset()
    loaded = loaded_so_far()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(usable_cores()) as pool:

        def compile_one(module: object) -> None:
            wp.compile_aot_module(module, arch=_ARCHITECTURE, module_dir=folder)

        start = time.perf_counter()
        for module in loaded:
            if module not in side_by_side:
                compile_one(module)
        list(pool.map(compile_one, side_by_side))
        print(len(loaded), time.perf_counter() - start)


BENCHMARKS = {"newton_cold_start": newton_cold_start}

if __name__ == "__main__":
    _compile_for_cuda(sys.argv[1] == "shipped")
