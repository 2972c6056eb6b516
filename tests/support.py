"""What several test files share."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

ROOT = Path(__file__).parent.parent
NEWTON = (pytest.mark.slow, pytest.mark.newton)
BACKENDS = ["mujoco", pytest.param("newton", marks=NEWTON)]
BRIEF_ROBOT_RUN = {
    "env.num_envs": 4,
    "train.total_steps": 64,
    "train.warmup_steps": 16,
    "train.collector": "inline",
    "train.precision": "fp32",
    "algo.batch_size": 8,
    "algo.policy_tau": 1,
    "replay.capacity": 100,
    "eval.episodes": 4,
    "eval.max_steps": 5,
}
_ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
_ONLY_LOOPBACK = "import socket; assert [name for _, name in socket.if_nameindex()] == ['lo']"


def command(name, *arguments):
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def run(name, *arguments, **options):
    return subprocess.run(command(name, *arguments), capture_output=True, text=True, **options)


def succeed(name, *arguments, **options):
    result = run(name, *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def on_loopback_only(code, *arguments):
    """Run Python where nothing else can be reached, or skip the test if that cannot be had."""
    python = [*_ISOLATED, sys.executable, "-c"]
    if not shutil.which("unshare") or subprocess.run([*python, _ONLY_LOOPBACK]).returncode:
        pytest.skip("No loopback-only network namespace can be made here")
    subprocess.run([*python, f"{_ONLY_LOOPBACK}\n{code}", *arguments], check=True)


def refusal(main, capsys, *arguments):
    """The message with which a command turns its arguments down."""
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code == 2
    return capsys.readouterr().err


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=0, atol=tolerance)


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_bytes())


def saved_state(folder):
    """The algorithm's own, in a run's last checkpoint."""
    return torch.load(max(Path(folder).glob("checkpoints/step_*")))["algorithm"]


def curves(folder):
    """Each TensorBoard tag's (step, value) points, in the order written."""
    points = {}
    for path in sorted(Path(folder).glob("events.out.*")):
        for event in map(Event.FromString, RawEventFileLoader(str(path)).Load()):
            for value in event.summary.value:
                points.setdefault(value.tag, []).append((event.step, value.simple_value))
    return points


def sliding_friction(scene):
    """Each env's own, (num_envs, geoms)."""
    return scene._physics.fields.values("geom_friction")[..., 0]  # noqa: SLF001


def mass_scale(scene):
    """Each env's factors on the model's masses, by body ID, (num_envs, bodies)."""
    return scene._physics.fields.scale("body_mass")  # noqa: SLF001
