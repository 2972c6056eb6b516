"""Clone a small state-based policy from demonstrations, and run it in plain MuJoCo.

unilab-chord demos REFERENCE train --episodes 200 --no-images task.arm=ARM
unilab-chord demos REFERENCE test --episodes 50 --no-images task.arm=ARM seed=1
python examples/clone_chord_demos.py train test

The second dataset only supplies new starts, and the pose in which each should end. The policy sees
the encoders and the objects' poses, and no time. The robot must be on arms.
"""

import argparse
import copy
import json
from functools import cache
from itertools import pairwise, repeat
from pathlib import Path

import mujoco
import numpy as np
import torch
from pyarrow import parquet
from torch import nn

CHUNK, EXECUTED = 16, 8
"""The policy predicts this many steps' targets, and is asked again after these."""
DRIFT, COPIES = 0.04, 6
"""Training has this many copies of each frame, whose joints are off by up to these radians."""
MAX_DISTANCE, MAX_ANGLE = 0.05, 0.5
"""In a success, every body ends within these metres and radians of the demonstration's."""
EXTRA_STEPS = 20
"""The policy keeps its own time, so it gets this many more steps than the demonstration took."""


def read_episodes(folder):
    """Return each episode's columns as (frames, size) arrays, with the path of its `scene`."""
    table = parquet.read_table(folder / "data").sort_by("index")
    columns = {name: np.array(table[name].to_pylist(), np.float32) for name in table.column_names}
    rows = parquet.read_table(folder / "meta/episodes").to_pylist()
    return [
        {n: v[row["dataset_from_index"] : row["dataset_to_index"]] for n, v in columns.items()}
        | {"scene": folder / row["scene"]}
        for row in rows
    ]


class Observer:
    """Makes the policy's input from the encoders, its own last targets and the objects' poses."""

    def __init__(self, scene, info, layout):
        self.model = model = read_scene(scene)
        self.data, names = mujoco.MjData(model), info["features"]["observation.state"]["names"]
        self.joints = [model.joint(f"hands/{name}").qposadr[0] for name in names]
        palms = layout["actions"][0]["joints"]["arms"]["palms"]
        self.palms = [model.body(f"hands/{name}").id for name in palms]

    def __call__(self, joints, last_targets, environment, first_environment):
        """A grasp is the same wherever its object lies, so the palms are also seen from there."""
        self.data.qpos[self.joints] = joints
        mujoco.mj_kinematics(self.model, self.data)
        palm_pos, palm_axes = self.data.xpos[self.palms], self.data.xmat[self.palms]
        parts = [joints, last_targets, environment[-1:]]
        # Where the objects first lay tells where they should go.
        for pose in np.append(environment[:-1], first_environment[:-1]).reshape(-1, 7):
            mujoco.mju_quat2Mat((axes := np.empty((3, 3))).ravel(), pose[3:].astype(float))
            offsets = (palm_pos - pose[:3]) @ axes
            parts += [pose[:3], axes, offsets, axes.T @ palm_axes.reshape(-1, 3, 3)]
        return np.concatenate([part.ravel() for part in parts], dtype=np.float32)


class Policy(nn.Module):
    """An MLP from `features` to the next targets, as changes from the last ones."""

    def __init__(self, inputs, changes):
        super().__init__()
        self.mean, self.std = inputs.mean(0), inputs.std(0) + 0.02
        self.scale = changes.std((0, 1)) + 0.01
        sizes = [inputs.shape[1], 384, 384, 384]
        hidden = [(nn.Linear(a, b), nn.SiLU()) for a, b in pairwise(sizes)]
        head = nn.Linear(sizes[-1], changes[0].numel())
        self.layers = nn.Sequential(*(layer for pair in hidden for layer in pair), head)

    def forward(self, inputs):
        return self.scale * self.layers((inputs - self.mean) / self.std).unflatten(-1, (CHUNK, -1))


def training_pairs(episode, observe, rng):
    """Return each frame's input, and its next `CHUNK` targets as changes from the last ones.

    The robot is put a little off its course, which teaches the policy to come back to it.
    """
    joints, environment = episode["observation.state"], episode["observation.environment_state"]
    targets = np.vstack([episode["action"][:1], episode["action"]])
    frames = np.arange(len(joints) + EXECUTED).clip(max=len(joints) - 1)  # The end is held.
    drift = rng.normal(0, DRIFT, (len(frames), targets.shape[1])) * rng.random((len(frames), 1))
    last, joints = targets[frames] + drift, joints[frames]
    if joints.shape == last.shape:  # Each joint has a motor, which takes it along.
        joints = joints + drift
    inputs = map(observe, joints, last, environment[frames], repeat(environment[0]))
    ahead = (frames[:, None] + 1 + np.arange(CHUNK)).clip(max=len(targets) - 1)
    return torch.tensor(np.array([*inputs])), torch.tensor(targets[ahead] - last[:, None]).float()


def train(episodes, observe, updates, seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    pairs = [training_pairs(episode, observe, rng) for episode in episodes * COPIES]
    inputs, changes = map(torch.cat, zip(*pairs, strict=True))
    policy = Policy(inputs, changes)
    optimizer = torch.optim.AdamW(policy.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=updates)
    for _ in range(updates):
        batch = torch.randint(len(inputs), (256,))
        # The median of several ways to grasp is more often one of them than their mean is.
        loss = ((policy(inputs[batch]) - changes[batch]) / policy.scale).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return policy


class Simulation:
    """One episode's scene in plain MuJoCo, from the state in which its demonstration began."""

    def __init__(self, episode, info):
        self.model = model = copy.copy(read_scene(episode["scene"]))
        self.bodies = [b for b in range(model.nbody) if model.body(b).name.startswith("objects/")]
        mass, friction = episode["control.mass_and_friction"][0]
        model.geom_friction[:, 0] *= friction
        model.body_mass[self.bodies] *= mass
        model.body_inertia[self.bodies] *= mass
        self.data = mujoco.MjData(model)
        mujoco.mj_setConst(model, self.data)
        self.data.qpos = episode["observation.qpos"][0]
        joints, motors = (info["features"][c]["names"] for c in ("observation.state", "action"))
        self.joints = [model.joint(f"hands/{name}").qposadr[0] for name in joints]
        self.servos = [model.actuator(f"hands/{name}").id for name in motors]
        self.substeps = round(1 / (info["fps"] * model.opt.timestep))
        self.size = episode["observation.environment_state"][0, -1]

    def observe(self):
        """Return `observation.state` and `observation.environment_state`."""
        mujoco.mj_kinematics(self.model, self.data)
        poses = np.hstack([self.data.xpos[self.bodies], self.data.xquat[self.bodies]])
        return self.data.qpos[self.joints], np.append(poses, self.size)

    def play(self, targets):
        for row in targets:
            self.data.ctrl[self.servos] = row
            mujoco.mj_step(self.model, self.data, self.substeps)

    def ends_like(self, episode):
        ours = self.observe()[1][:-1].reshape(-1, 7)
        theirs = episode["observation.object_poses"][-1].reshape(-1, 7)
        distances = np.linalg.norm(ours[:, :3] - theirs[:, :3], axis=1)
        angles = 2 * np.arccos(abs((ours[:, 3:] * theirs[:, 3:]).sum(1)).clip(max=1))
        return bool((distances < MAX_DISTANCE).all() and (angles < MAX_ANGLE).all())


@cache
def read_scene(path):
    return mujoco.MjModel.from_binary_path(str(path))


@torch.no_grad()
def run_policy(simulation, episode, policy, observe):
    targets, first = episode["action"][:1], simulation.observe()[1]
    for _ in range(0, len(episode["action"]) + EXTRA_STEPS, EXECUTED):
        joints, environment = simulation.observe()
        changes = policy(torch.tensor(observe(joints, targets[-1], environment, first)))
        simulation.play(targets := targets[-1] + changes[:EXECUTED].numpy())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path, help="the demonstrations to clone")
    parser.add_argument(
        "test", type=Path, help="demonstrations with another seed, for their starts"
    )
    parser.add_argument("--updates", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    demonstrations, starts = read_episodes(args.train), read_episodes(args.test)
    files = (args.test / f"meta/{name}.json" for name in ("info", "unilab"))
    info, layout = (json.loads(file.read_bytes()) for file in files)
    if not layout["actions"][0]["joints"]["arms"]:
        parser.error("these hands float. Make the demonstrations with task.arm.")
    observe = Observer(starts[0]["scene"], info, layout)
    policy = train(demonstrations, observe, args.updates, args.seed)

    def nearest(episode):
        first = [each["observation.object_poses"][0] for each in (episode, *demonstrations)]
        weights = np.tile([1] * 3 + [0.2] * 4, len(first[0]) // 7)
        return demonstrations[np.linalg.norm((first[1:] - first[0]) * weights, axis=1).argmin()]

    controllers = {
        "Standing still": lambda sim, e: sim.play(e["action"][:1].repeat(len(e["action"]), 0)),
        "Replaying the first episode": lambda sim, e: sim.play(demonstrations[0]["action"]),
        "Replaying the nearest episode": lambda sim, e: sim.play(nearest(e)["action"]),
        "The cloned policy": lambda sim, e: run_policy(sim, e, policy, observe),
        "Each start's own demonstration": lambda sim, e: sim.play(e["action"]),
    }
    for name, control in controllers.items():
        successes = 0
        for episode in starts:
            control(simulation := Simulation(episode, info), episode)
            successes += simulation.ends_like(episode)
        print(f"{name}: {successes} of {len(starts)}")


if __name__ == "__main__":
    main()
