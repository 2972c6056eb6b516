"""Which plan a run, a run that learns from it, or a plan's own file is given. None is searched."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh

from chord.robots import write_arm
from support import ROOT
from unilab_chord.config import ChordCfg
from unilab_chord.control.plan import read_plan, save_plan
from unilab_chord.hands.models import HandModel
from unilab_chord.planning import cache
from unilab_chord.recordings.clips import ReferenceClip, load_clips
from unilab_core import Setup, UserError
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl import train
from unilab_rl.sweeps.planning import plan as plan_sweep
from unilab_rl.training.warm_start import configure_training

STORED = ROOT / "tests/stored"
LID = {"reference": "open_lid", "end_frame": 72, "speed": 1, "plan_seed": 3, "plan": True}
LID |= {"self_collision": False}


class PlannedAnew(Exception):
    pass


@pytest.fixture(autouse=True)
def _with_no_search(monkeypatch):
    def refuse(*given):
        raise PlannedAnew

    monkeypatch.setattr(cache, "cached", refuse)


def plans_of(cfg):
    return [cache.find_plan(selection) for selection in load_clips(cfg).values()]


def opened(name, **keys):
    return Run.open(name).setup(Setup, {"task": keys}).task


def drive_in(file):
    return np.load(file)["drive"]


def with_unknown_digests(name):
    """A copy of a stored run, as if a release with another formula had made it."""
    run = Path(shutil.copytree(STORED / name, "run"))
    manifest = json.loads((run / "task_files.json").read_text())
    for entry in (entry for entry in manifest["sha256"] if entry.startswith("plan")):
        file = run / "task_files" / entry
        save_plan(replace(read_plan(file), input_digest="unknown"), file)
        manifest["sha256"][entry] = hashlib.sha256(file.read_bytes()).hexdigest()
    (run / "task_files.json").write_text(json.dumps(manifest))
    return run


@pytest.mark.parametrize(
    "keys", [{}, {"disturbance": 1}, {"reference": "open_lid"}, {"hand_model": None}]
)
def test_a_run_keeps_its_plan_while_its_inputs_are_the_same(keys):
    run = with_unknown_digests("planned_lid")
    (plan,) = plans_of(opened(run, **keys))
    assert np.array_equal(plan.drive, drive_in(STORED / "planned_lid/task_files/plan.npz"))


@pytest.mark.parametrize(
    "keys",
    [
        {"end_frame": 71},
        {"speed": 0.99},
        {"plan_seed": 0},
        {"self_collision": True},
        {"reference": "two_objects"},
        {"arm": "arm.xml"},
    ],
)
def test_an_override_that_changes_an_input_plans_afresh(keys, capsys):
    write_arm()
    with pytest.raises(PlannedAnew):
        plans_of(opened(STORED / "planned_lid", **keys))
    assert "The stored plan is for another recording" in capsys.readouterr().err


def test_a_hand_with_the_same_spec_and_a_longer_link_plans_afresh():
    hands = Path(shutil.copytree(STORED / "planned_lid/task_files/hands", "hands"))
    assert plans_of(opened(STORED / "planned_lid", hand_model="hands"))
    hand = mujoco.MjSpec.from_file(str(hands / "right/hand.xml"))
    hand.bodies[-1].pos[0] += 0.001
    (hands / "right/hand.xml").write_text(hand.to_xml())
    with pytest.raises(PlannedAnew):
        plans_of(opened(STORED / "planned_lid", hand_model="hands"))


def test_each_clip_keeps_its_plan_unless_it_or_the_arm_changes():
    own = with_unknown_digests("clips_on_an_arm") / "task_files"
    shutil.copytree(own / "references", "clips")
    shutil.copytree(own / "arm", "arm")
    for keys in ({}, {"references": "clips", "arm": "arm/arm.xml"}):
        for plan, name in zip(plans_of(opened("run", **keys)), ("high", "low"), strict=True):
            assert np.array_equal(plan.drive, drive_in(own / f"plans/{name}.npz"))
    arm = Path("arm/arm.xml")
    arm.write_text(arm.read_text().replace('gear="30', 'gear="20'))
    shutil.copy("clips/high.npz", "clips/low.npz")
    for keys in ({"references": "clips"}, {"arm": "arm/arm.xml"}):
        with pytest.raises(PlannedAnew):
            plans_of(opened("run", **keys))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["train.init_from", "algo.teacher"])
def test_a_run_that_learns_from_another_takes_its_plan(source):
    shutil.copytree(STORED / "planned_lid", "first")
    keys = {
        "task": {key: LID[key] for key in LID if key != "self_collision"},
        source: "first",
        "env.num_envs": 1,
        "eval": {"episodes": 1, "max_steps": 2},
    }
    keys |= {"train": {"total_steps": 2, "collector": "inline", "precision": "fp32"}}
    if source == "algo.teacher":
        train("chord_bimanual", keys | {"algo.name": "distill"}, run_dir="second")
    else:
        train("chord_bimanual", keys, config="first/config.yaml", run_dir="second")
    shutil.rmtree("first")
    (plan,) = plans_of(opened("second"))
    assert np.array_equal(plan.drive, drive_in(STORED / "planned_lid/task_files/plan.npz"))


@pytest.mark.slow
def test_a_sweep_finds_a_run_that_took_its_teachers_plan():
    shutil.copytree(STORED / "planned_lid", "first")
    keys = [f"task.{key}={value}" for key, value in LID.items()]
    keys += ["algo.name=distill", "algo.teacher=first", "env.num_envs=1", "train.total_steps=2"]
    keys += [
        "eval.episodes=1",
        "eval.max_steps=2",
        "train.collector=inline",
        "train.precision=fp32",
    ]
    train("chord_bimanual", [*keys, "seed=1"], run_dir="sweep/1_earlier")
    (job,) = plan_sweep("chord_bimanual", "default", None, keys, ["seed=1"], Path("sweep"))
    assert job.folder.name == "1_earlier"


def test_one_clip_takes_its_plan_from_a_run_on_many():
    own = STORED / "clips_on_an_arm/task_files"
    cfg = opened(own.parent).model_copy(
        update={"references": None, "reference": str(own / "references/low.npz")}
    )
    assert np.array_equal(plans_of(cfg)[0].drive, drive_in(own / "plans/low.npz"))


@pytest.mark.parametrize("name", ["version_2", "planned_lid", "clips_on_an_arm"])
def test_an_earlier_plan_outside_its_run_is_known_by_its_digest(name):
    shutil.copytree(STORED / name / "task_files", "loose")
    file = "loose/plans" if name == "clips_on_an_arm" else "loose/plan.npz"
    assert plans_of(opened(STORED / name, plan_file=file))
    with pytest.raises(PlannedAnew):
        plans_of(opened(STORED / name, plan_file=file, plan_seed=1))


def test_the_cache_tells_mujocos_apart_but_not_a_runs_copy_of_the_hands(monkeypatch):
    given = ReferenceClip.load(ChordCfg(**LID))
    given.model.copy_to(Path("hands"))
    digest = cache.cache_key(given)
    assert cache.cache_key(ReferenceClip.load(ChordCfg(**LID, hand_model="hands"))) == digest
    monkeypatch.setattr(mujoco, "__version__", "99")
    assert cache.cache_key(given) != digest


def test_a_copy_of_a_hand_with_meshes_has_its_digest_until_a_mesh_changes(claw):
    def digest(hand):
        cfg = ChordCfg(reference="lift.npz", hand_model=hand, plan=True)
        return cache.cache_key(ReferenceClip.load(cfg))

    model = Path("claw.xml")
    text = model.read_text().replace('type="box" size=".04 .02 .01"', 'type="mesh" mesh="palm"')
    model.write_text(
        text.replace("<worldbody>", '<asset><mesh file="palm.stl"/></asset><worldbody>')
    )
    trimesh.creation.icosphere(2, 0.02).export("palm.stl")
    HandModel.find("hand.yaml").copy_to(Path("copy"))
    assert digest("copy") == digest("hand.yaml")
    trimesh.creation.icosphere(2, 0.021).export("palm.stl")
    assert digest("copy") != digest("hand.yaml")


def test_a_stored_configs_practice_keys_become_the_train_keys():
    text = (STORED / "clips_on_an_arm/config.yaml").read_text()
    assert "practice_disturbance: 1.5" in text
    Path("old.yaml").write_text(text.replace("practice_grip: 0.0", "practice_grip: 1.25"))
    task = configure(Setup, "chord_bimanual", file=Path("old.yaml")).task
    assert (task.train_grip, task.train_disturbance) == (1.25, 1.5)
    with pytest.raises(UserError, match="practice_grip"):
        configure(Setup, "chord_bimanual", overrides={"task.practice_grip": 1})


def test_a_config_from_before_plans_has_none_whatever_the_presets_say():
    assert configure(Setup, "chord_bimanual").task.plan
    file = STORED / "version_1/config.yaml"
    assert not configure(Setup, "chord_bimanual", file=file).task.plan


@pytest.mark.parametrize(
    ("preset", "source"), [("default", "train.init_from"), ("deployable", "algo.teacher")]
)
def test_a_run_takes_every_key_that_its_sources_plan_depends_on(preset, source):
    cfg = configure_training("chord_bimanual", preset, None, {source: str(STORED / "planned_lid")})
    (plan,) = plans_of(cfg.task)
    assert np.array_equal(plan.drive, drive_in(STORED / "planned_lid/task_files/plan.npz"))
    assert bool(cfg.task.tracker) == (preset == "deployable")


def test_weights_that_were_learned_without_a_plan_get_none():
    keys = {"train.init_from": str(STORED / "version_1")}
    assert not configure_training("chord_bimanual", "default", None, keys).task.plan
