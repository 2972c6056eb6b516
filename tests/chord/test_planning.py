"""Planning from end to end: the command, its cache, and the plans that it finds."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from chord.conftest import BRIEF
from support import close, refusal
from unilab_chord import cli
from unilab_chord.config import ChordCfg
from unilab_chord.control.plan import read_plan
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.planning import planner
from unilab_chord.planning.problem import Hold, find_holds
from unilab_chord.recordings.clips import ReferenceClip, load_reference
from unilab_chord.recordings.storage import save_reference
from unilab_chord.scene.building import add_objects
from unilab_chord.scene.geometry import (
    as_quat,
    as_rotation,
    quat_from_rotvec,
    quat_inv,
    quat_mul,
    quat_to_matrix,
    quat_to_rotvec,
    rotate,
)
from unilab_core import UserError, make
from unilab_core.tasks import configure
from unilab_rl import evaluate, evaluate_zero, export, train
from unilab_rl.config import TrainSetup

FEW = {"env.num_envs": 16, "eval.episodes": 16}


@pytest.fixture
def searches(monkeypatch, tmp_path):
    """Starts with no cached plan, and lists the searches that are made."""
    made, search = [], planner.make_plan
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(
        planner, "make_plan", lambda *given: made.append(search(*given)) or made[-1]
    )
    return made


def planned(capsys, reference, *overrides):
    cli.main(["plan", str(reference), "env.num_envs=16", "--json", "eval.episodes=16", *overrides])
    return json.loads(capsys.readouterr().out)


def test_rotations_agree_with_scipy():
    rng = np.random.default_rng(0)
    first, second = (Rotation.random(50, rng) for _ in range(2))
    a, b, vectors = as_quat(first), as_quat(second), rng.normal(size=(50, 3))
    close(quat_to_matrix(quat_mul(a, quat_inv(b))), (first * second.inv()).as_matrix())
    close(rotate(a, vectors), first.apply(vectors))
    close(quat_to_rotvec(-a), first.as_rotvec())
    close(quat_to_matrix(quat_from_rotvec(vectors)), Rotation.from_rotvec(vectors).as_matrix())
    close(quat_from_rotvec(np.zeros(3)), [1, 0, 0, 0])


def test_a_body_that_is_put_down_and_picked_up_by_the_other_hand_has_two_holds():
    height = np.interp(np.arange(100), [10, 20, 30, 60, 70, 99], [0, 0.2, 0, 0, 0.2, 0.2])
    poses = np.zeros((100, 1, 7))
    poses[:, 0, 2], poses[:, 0, 3] = height, 1
    gaps = np.full((100, 2, 1), 0.2)
    gaps[5:36, 0], gaps[52:90, 1] = 0, 0
    gaps[15:19, 0] = gaps[90:, 1] = 0.1  # the tracker puts the hand far from what it holds
    assert find_holds(gaps, poses, height[:, None] < 0.01) == [
        Hold(0, 0, arrival=5, start=10, end=30, departure=35, from_rest=True),
        Hold(1, 0, arrival=52, start=60, end=99, departure=99, from_rest=True),
    ]


@pytest.mark.slow
def test_any_hand_is_planned_for_once_and_the_seed_decides_how(claw, searches, capsys):
    options = ["task.hand_model=hand.yaml", "task.grip=0"]
    report = planned(capsys, "lift.npz", *options, "env.threads=1")
    assert (report["replay"]["solved"], report["plan"]["solved"]) == (False, True)
    assert report["plan"] == evaluate_zero("chord_bimanual", claw | FEW)
    assert report["seconds"] > 0
    Path("lift.npz").rename("moved.npz")
    planned(capsys, "moved.npz", *options, "seed=3")
    assert len(searches) == 1
    shutil.rmtree("cache")
    planned(capsys, "moved.npz", *options, "env.threads=2")
    planned(capsys, "moved.npz", *options, "task.plan_seed=1")
    first, again, other = (plan.drive for plan in searches)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.slow
@pytest.mark.xdist_group("claw_run")
def test_a_run_keeps_its_plan_and_ends_with_one_table(claw_run, searches, capsys):
    summary, printed = claw_run.summary, claw_run.out
    assert claw_run.err.count("Planned in") == 1
    rows = [line.split()[:3] for line in printed.splitlines()]
    assert ["replay", "plan", "trained"] in rows
    for condition in ("undisturbed", "disturbed"):
        assert [condition, "success_rate"] in [row[:2] for row in rows]
    assert "…" not in printed
    disturbed = summary["table"]["trained"]["disturbed"]
    assert disturbed.items() <= evaluate("run", ["task.disturbance=1"]).items()
    assert not searches
    evaluate("run", ["task.end_frame=3"])
    assert len(searches) == 1
    assert "stored plan is for another recording or other settings" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.xdist_group("claw_run")
def test_the_exported_plan_lifts_the_object_in_plain_mujoco_by_contact_alone(claw_run):
    folder = export("run")
    (action,) = json.loads((folder / "metadata.json").read_bytes())["actions"]
    assert action["plan"]["shortfall"] is None
    tables, gains, joints = np.load(folder / "tables.npz"), action["gains"], action["joints"]
    of_hands = (
        name for name in action["reference"] if name.startswith(("wrist", "finger", "drive"))
    )
    plan = {name: tables[action["reference"][name]["table"]][:, 0] for name in of_hands}
    model = mujoco.MjModel.from_binary_path(str(folder / "scene.mjb"))
    data = mujoco.MjData(model)
    ball, cube = data.joint(f"hands/{joints['balls'][0]}"), data.joint("objects/body_0")
    names = [f"hands/{name}" for name in (*joints["slides"], *joints["fingers"])]
    for name, start in zip(names, [*plan["wrist_pos"][0], *plan["finger_pos"][0]], strict=True):
        data.joint(name).qpos = start
    ball.qpos = plan["wrist_quat"][0]
    for frame, fingers in enumerate(plan["drive_fingers"]):
        lead = plan["wrist_lin_vel_w"][frame] * gains["linear_kd"] / gains["linear_kp"]
        for name, target in zip(names, [*plan["drive_pos"][frame] + lead, *fingers], strict=True):
            data.actuator(name).ctrl = target
        for _ in range(5):
            error = (
                as_rotation(ball.qpos).inv() * as_rotation(plan["drive_quat"][frame])
            ).as_rotvec()
            spin = plan["wrist_ang_vel_b"][frame]
            ball.qfrc_applied = gains["angular_kp"] * error + gains["angular_kd"] * spin
            mujoco.mj_step(model, data)
    close(cube.qpos[2], 0.07, 0.002)
    # A solved recording is within half of a still cube's 2.5 cm.
    assert np.linalg.norm(cube.qpos[:2]) < 0.0125


@pytest.mark.slow
def test_where_no_plan_holds_the_recordings_frame_and_the_cause_are_named(capsys):
    reference = load_reference("two_objects", SHARPA.joints)
    motion = reference.motion.between(0, 40)
    still = {name: values[[0] * 41] for name, values in motion.arrays().items()}
    still["wrist_pos"][..., 2] += 0.3
    still["object_pos"][20:, 0, 0] += 0.011 * np.arange(21)  # past 10 cm at frame 29.1
    still["contact_body"][:], still["contact_normal"][:] = -1, 0
    save_reference(replace(reference, motion=replace(motion, **still)), Path("ghostly.npz"))
    said = planned(
        capsys, "ghostly.npz", "task.start_frame=10", "eval.episodes=2", "env.num_envs=2"
    )["shortfall"]
    assert said.startswith(("At frame 29 object 0 is 10 cm", "At frame 30 object 0 is 10 cm"))
    assert "No hand is near object 0 while it moves, in frames 10–40" in said
    train(
        "chord_bimanual",
        BRIEF
        | {
            "task.reference": "ghostly.npz",
            "task.start_frame": 10,
            "env.num_envs": 2,
            "eval.max_steps": 2,
        },
        run_dir="run",
    )
    assert "No plan holds, so training starts from the best. At frame" in capsys.readouterr().err


@pytest.mark.parametrize("plan", [True, False])
def test_the_table_stops_a_hand_only_with_a_plan(plan):
    task = {"reference": "two_objects", "end_frame": 12, "plan": plan}
    joints = {"interface": "joints"}
    env = make("chord_bimanual", {"env": {"num_envs": 1, "mode": "eval"}, "task": task | joints})
    env.reset()
    down = torch.zeros(1, 2, 28)
    down[..., 0] = -1  # first away from the blocks
    heights = []
    for step in range(16):
        down[..., 2] = -float(step > 3)
        env.step(down.flatten(1))
        heights.append(env.scene["hands"].bodies("*_DP").pos_w[..., 2].min())
    assert (min(heights) > 0.49) == plan


def test_training_episodes_start_where_the_plan_is(claw):
    task = {"stages": [{"first_frame_share": 0}], "train_disturbance": 0}
    env = make("chord_bimanual", claw | {"env.num_envs": 32, "task": task})
    env.reset()
    state = env.runtime.commands["playback"]
    going_on = state.frame < state.last_frame - 3
    assert len(state.frame.unique()) > 10
    for _ in range(3):
        env.step(torch.zeros(32, env.action_size))
    expected = state.clips[0].plan.motion.object_pos[state.frame[going_on].numpy()]
    close(env.scene["objects"].bodies().pos_w[going_on], expected, 2e-4)


@pytest.mark.parametrize("anchor", [True, False])
def test_a_plan_approaches_an_object_where_it_lies_unless_it_is_blind(anchor):
    task = {"disturbance": 1, "plan_anchor": anchor, "reference": "two_objects", "end_frame": 17}
    env = make("chord_bimanual", {"env": {"num_envs": 8, "mode": "eval"}, "task": task})
    env.reset()
    blocks, palms = env.scene["objects"].bodies(), env.scene["hands"].bodies("*_hand_C_MC")
    origins, frames = blocks.pos_w, as_rotation(blocks.quat_w.flatten(0, 1).numpy())
    for _ in range(10):
        env.step(torch.zeros(8, env.action_size))
    offsets = (palms.pos_w - origins).flatten(0, 1).numpy()
    spread = np.ptp(frames.inv().apply(offsets).reshape(8, 2, 3)[..., :2], axis=0).max()
    assert spread < 0.005 if anchor else spread > 0.02


def test_the_planned_recipe_applies_only_with_a_plan_and_under_what_is_asked_for():
    def steps(preset, *overrides):
        return configure(TrainSetup, "chord_bimanual", preset, None, overrides).train.total_steps

    assert steps("default", "task.plan=false") == 150_000 > steps("default")
    assert (steps("hard"), steps("default", "train.total_steps=7")) == (750_000, 7)
    presets = ("default", "hard", "workstation", "assisted", "published")
    planning = [configure(TrainSetup, "chord_bimanual", name).task.plan for name in presets]
    assert planning == [True, True, True, False, False]


def test_mistakes_are_refused(capsys):
    assert "nothing to plan" in refusal(cli.main, capsys, "plan", "open_lid", "task.plan=false")
    assert "task.sped" in refusal(cli.main, capsys, "plan", "open_lid", "task.sped=1")
    misspelt = "trian.threads=1", "task.end_frame=3"
    assert "trian" in refusal(cli.main, capsys, "plan", "open_lid", *misspelt)
    np.savez("later.npz", plan_version=4)
    with pytest.raises(UserError, match="format version 4"):
        read_plan(Path("later.npz"))


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["lift_and_turn", "open_lid", "two_objects"])
def test_plans_solve_two_hands_a_hinge_and_two_objects(reference):
    assert evaluate_zero("chord_bimanual", FEW | {"task.reference": reference})["solved"]


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["handover", "fold_in_air"])
def test_plans_solve_a_handover_and_a_hinge_in_the_air_where_open_loop_fails(reference, capsys):
    report = planned(capsys, reference)
    assert (report["replay"]["success_rate"], report["plan"]["solved"]) == (0, True)
    assert report["plan"]["hand_error_cm"] < 2.5


@pytest.mark.slow
def test_a_handover_ends_with_the_other_hand_alone_on_the_object():
    task = {"reference": "handover", "eval_jitter": 0}
    env = make("chord_bimanual", {"env": {"num_envs": 1, "mode": "eval"}, "task": task})
    env.reset()
    forces = []
    for _ in range(118):
        env.step(torch.zeros(1, env.action_size))
        forces.append(env.scene.sensor("grasp").force_w[0].view(2, -1, 3).sum(1)[:, 2])
    weight = -0.15 * 9.81
    close(torch.stack(forces[28:44]).mean(0), [weight, 0], 0.3)
    close(torch.stack(forces[-16:]).mean(0), [0, weight], 0.3)


@pytest.mark.slow
def test_an_object_too_heavy_for_its_grasp_gets_its_hand_and_frame_named(capsys):
    reference = load_reference("two_objects", SHARPA.joints)
    light, heavy = reference.bodies
    heavy = replace(heavy, mass=100 * heavy.mass, inertia=100 * heavy.inertia)
    save_reference(replace(reference, bodies=(light, heavy)), Path("heavy.npz"))
    keys = "task.end_frame=40", "task.plan_budget=0.03", "eval.episodes=2", "env.num_envs=2"
    said = planned(capsys, "heavy.npz", *keys)["shortfall"]
    # A wrist lifts 45 N at most. The block is recorded 10 cm up at frame 29.4, and may topple.
    assert 17 <= int(said.split()[2]) <= 30
    assert "object 1" in said
    assert "left" in said
    assert "right" not in said


@pytest.mark.slow
def test_a_plan_solves_an_object_held_from_the_start(whisk, capsys):
    report = planned(capsys, whisk, "task.end_frame=50")
    assert (report["replay"]["solved"], report["plan"]["solved"]) == (False, True)


@pytest.mark.slow
def test_a_real_clip_is_solved_from_its_arrays(data, capsys):
    clip, mesh = data / "dexycb/sugar_box_142517.npz", data / "dexycb/meshes/sugar_box.obj"
    flags = ["--fps=30", f"--object={mesh}", "--mass=0.514", "--table-height=0.7465"]
    cli.main(["import", str(clip), "ref.npz", *flags])
    capsys.readouterr()
    assert planned(capsys, "ref.npz")["plan"]["solved"]


def test_an_object_that_cannot_stay_in_its_first_pose_is_named_before_planning(searches, capsys):
    reference = load_reference("two_objects", SHARPA.joints)
    motion = reference.motion.between(0, 15)
    still = {name: values[[0] * 16] for name, values in motion.arrays().items()}
    still["wrist_pos"][..., 2] += 0.3
    # On one edge, and past the 0.54 rad at which this block balances.
    still["object_quat"][:, 0] = as_quat(Rotation.from_rotvec([0, 0.7, 0]))
    still["object_pos"][:, 0, 2] = 0.5 + 0.024 * np.sin(0.7) + 0.04 * np.cos(0.7)
    save_reference(replace(reference, motion=replace(motion, **still)), Path("tipped.npz"))
    cli.main(["plan", "tipped.npz", "env.num_envs=2", "eval.episodes=2"])
    said = capsys.readouterr()
    fault = "object 0 rolls or falls from its first pose"
    assert fault in said.out
    assert said.err.index(fault) < said.err.index("Planned in")


@pytest.mark.parametrize(("plan", "corners"), [(True, 128), (False, 32)])
def test_a_plan_keeps_every_corner_of_an_object(plan, corners):
    """A limited hull leans, and a bottle on it topples before the hand comes."""
    selection = ReferenceClip.load(ChordCfg(reference="two_objects", plan=plan))
    prism = trimesh.creation.cylinder(radius=0.03, height=0.2, sections=64)
    bodies = [replace(body, hulls=(prism.vertices,)) for body in selection.reference.bodies]
    spec = mujoco.MjSpec()
    add_objects(spec, replace(selection.reference, bodies=bodies), selection.rig.collisions)
    model = spec.compile()
    # A hull's graph begins with its count of vertices.
    assert model.mesh_graph[model.mesh("body_0_hull_0").graphadr[0]] == corners
