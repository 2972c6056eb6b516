"""FlashSAC's updates per second."""

from collections.abc import Callable
from itertools import count

import torch

from benchmarks.measure import peer, rate, report
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes
from unilab_rl.devices import fastest_precision


def updater(device: torch.device, precision: str, compiled: bool) -> Callable[[], None]:
    """Runs two updates, of which one has the actor's, at default widths and CHORD's sizes."""
    on_gpu, indices = device.type == "cuda", count()
    rng = torch.Generator(device).manual_seed(0)
    learner = Learner(
        FlashSacCfg(), Sizes(504, 514, 56), 10**6, device, rng, precision, compiled, on_gpu
    )
    obs, rest = torch.randn(1024, 514, device=device), torch.rand(512, 58, device=device)
    batch = Batch(obs[:, :504], obs, rest[:, :56], rest[:, 56], rest[:, 57])

    def two_updates() -> None:
        learner.update(batch, next(indices))
        learner.update(batch, next(indices))["critic"].item()

    for _ in range(5):
        two_updates()
    return two_updates


def learner(repeats: int) -> None:
    torch.set_num_threads(torch.get_num_interop_threads())
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    rates, fastest = {}, fastest_precision(device)
    for precision, compiled in dict.fromkeys([("fp32", False), (fastest, False), (fastest, True)]):
        work = updater(device, precision, compiled)
        label = f"{device}, {precision}, {'compiled' if compiled else 'eager'}"
        rates[label] = report(label, (2 * rate(work, 3) for _ in range(repeats)), "updates/s")
    samples = (peer("flash_sac_learner.py", device) for _ in range(repeats))
    theirs = report("unilab-rl 1.4.15", samples, "updates/s")
    for label, ours in rates.items():
        print(f"  ratio {ours / theirs:.2f} with {label}")


BENCHMARKS = {"learner": learner}
