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
from itertools import pairwise
from pathlib import Path

import mujoco
import numpy as np
import torch
from pyarrow import parquet
from torch import nn

CHUNK, EXECUTED = 16, 8
"""The policy predicts this many steps' targets, and is asked again after these."""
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


def body_features(poses):
    """Return (..., 7 × bodies) poses as positions and quaternions' products, which have no sign."""
    poses = torch.as_tensor(poses).unflatten(-1, (-1, 7))
    quat = poses[..., 3:]
    products = (quat[..., :, None] * quat[..., None, :]).flatten(-2)
    return torch.cat([poses[..., :3], products], -1).flatten(-2)


def features(joints, last_targets, environment, first_environment):
    """Return the policy's input. Where the objects first lay tells where they should go."""
    now, first = (body_features(each[..., :-1]) for each in (environment, first_environment))
    size = torch.as_tensor(environment[..., -1:])
    parts = torch.as_tensor(joints), torch.as_tensor(last_targets), now, first.expand_as(now), size
    return torch.cat(parts, -1).float()


class Policy(nn.Module):
    """An MLP from `features` to the next targets, as changes from the last ones."""

    def __init__(self, inputs, changes):
        super().__init__()
        self.mean, self.std = inputs.mean(0), inputs.std(0) + 0.02
        self.scale = changes.std((0, 1)) + 0.01
        sizes = [inputs.shape[1], 512, 512, 512]
        hidden = [(nn.Linear(a, b), nn.SiLU()) for a, b in pairwise(sizes)]
        head = nn.Linear(sizes[-1], changes[0].numel())
        self.layers = nn.Sequential(*(layer for pair in hidden for layer in pair), head)

    def forward(self, inputs):
        return self.scale * self.layers((inputs - self.mean) / self.std).unflatten(-1, (CHUNK, -1))


def training_pairs(episode):
    """Return each frame's input, and its next `CHUNK` targets. The last target is held."""
    targets = np.vstack([episode["action"][:1], episode["action"]])
    frames = np.arange(len(episode["action"]) + EXECUTED).clip(max=len(episode["action"]) - 1)
    ahead = (frames[:, None] + 1 + np.arange(CHUNK)).clip(max=len(targets) - 1)
    joints, environment = episode["observation.state"], episode["observation.environment_state"]
    inputs = features(joints[frames], targets[frames], environment[frames], environment[0])
    return inputs, torch.tensor(targets[ahead]), torch.tensor(targets[frames])


def train(episodes, updates):
    inputs, chunks, last = map(torch.cat, zip(*map(training_pairs, episodes), strict=True))
    policy, joints = (
        Policy(inputs, chunks - last[:, None]),
        episodes[0]["observation.state"].shape[1],
    )
    optimizer = torch.optim.AdamW(policy.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=updates)
    for _ in range(updates):
        batch = torch.randint(len(inputs), (256,))
        # Noise on the robot's own state teaches it to come back to the demonstrations.
        noisy = inputs[batch] + 0.02 * policy.std * torch.randn(len(batch), inputs.shape[1])
        drift = 0.015 * torch.randn_like(last[batch])
        noisy[:, joints : joints + last.shape[1]] = last[batch] + drift
        if joints == last.shape[1]:  # Each joint has a motor, which takes it along.
            noisy[:, :joints] += drift
        error = policy(noisy) - (chunks[batch] - (last[batch] + drift)[:, None])
        optimizer.zero_grad()
        (error / policy.scale).abs().mean().backward()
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
def run_policy(simulation, episode, policy):
    targets, first = episode["action"][:1], simulation.observe()[1]
    for _ in range(0, len(episode["action"]) + EXTRA_STEPS, EXECUTED):
        joints, environment = simulation.observe()
        changes = policy(features(joints, targets[-1], environment, first))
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
    torch.manual_seed(args.seed)
    demonstrations, starts = read_episodes(args.train), read_episodes(args.test)
    info = json.loads((args.test / "meta/info.json").read_bytes())
    if any(name.endswith("_wrist_qw") for name in info["features"]["action"]["names"]):
        parser.error("these hands float. Make the demonstrations with task.arm.")
    policy = train(demonstrations, args.updates)

    def nearest(episode):
        first = [each["observation.object_poses"][0] for each in (episode, *demonstrations)]
        weights = np.tile([1] * 3 + [0.2] * 4, len(first[0]) // 7)
        return demonstrations[np.linalg.norm((first[1:] - first[0]) * weights, axis=1).argmin()]

    controllers = {
        "Standing still": lambda sim, e: sim.play(e["action"][:1].repeat(len(e["action"]), 0)),
        "Replaying the first episode": lambda sim, e: sim.play(demonstrations[0]["action"]),
        "Replaying the nearest episode": lambda sim, e: sim.play(nearest(e)["action"]),
        "The cloned policy": lambda sim, e: run_policy(sim, e, policy),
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
