"""Steps per second of the G1 walk of PyPI's `unilab`: python unilab_g1.py SIM ENVS MENAGERIE_G1

It is timed by its own trainer's log of collection, under networks too small to count.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

ROLLOUT_STEPS = 24
sim, envs, vendor = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
package = Path(find_spec("unilab").origin).parent
# It would download the same meshes, and looks for its models under ./src.
shutil.copytree(vendor / "assets", package / "assets/robots/g1/assets", dirs_exist_ok=True)
with TemporaryDirectory() as folder:
    Path(folder, "src").mkdir()
    Path(folder, "src/unilab").symlink_to(package)
    line = [Path(sys.executable).with_name("train"), "--algo", "ppo", "--task", "g1_walk_flat"]
    line += [
        "--sim",
        sim,
        "--render-mode",
        "none",
        f"algo.num_envs={envs}",
        "algo.max_iterations=6",
    ]
    line += [f"algo.{network}.hidden_dims=[8]" for network in ("actor", "critic")]
    line += [f"algo.num_steps_per_env={ROLLOUT_STEPS}"]
    if sim == "motrix":  # As shipped, this term's parameters are refused.
        line += ["reward.upper_body_pose=null"]
    offline = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "OMP_NUM_THREADS": "1"}
    log = subprocess.check_output(line, cwd=folder, env=os.environ | offline, text=True)
seconds = map(float, re.findall(r"Collection time: ([\d.]+)s", log)[1:])
print(envs * ROLLOUT_STEPS / statistics.median(seconds))
