"""Three envs whose episodes end on different steps.

The 2 kg gantry is pushed with 10, 5 and 2.5 N. After n substeps of 5 ms under an acceleration a it
has gone a × 0.005² × n(n + 1)/2, so it passes 15 mm in control steps 4, 6 and 8.
"""

from contextlib import contextmanager

import torch

from core.scenes import config, started
from unilab_core.managers import MetricTerm, RewardTerm, TerminationTerm
from unilab_viz.gui import open_server


def gantry_x(runtime):
    return runtime.scene["gantry"].joints("x").pos[:, 0]


def staggered(obs):
    return torch.tensor([[1.0, 0], [0.5, 0], [0.25, 0]])


def distance(env_id, step):
    return 5 / 2**env_id * 0.005**2 * 4 * step * (4 * step + 1) / 2


def race(terms=None, **settings):
    defaults = {
        "terminations": {"far": TerminationTerm(lambda runtime: gantry_x(runtime) > 0.015)},
        "rewards": {"x": RewardTerm(gantry_x, weight=-2.0)},
        "metrics": {"x": MetricTerm(gantry_x, reduce="last")},
    }
    return started(config(**defaults | (terms or {})), **settings)


@contextmanager
def local_server():
    server = open_server("127.0.0.1", 0)
    try:
        yield server
    finally:
        server.stop()
