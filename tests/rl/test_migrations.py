"""A task changes its keys between two releases, and what the first one stored still opens."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import toy_tasks
from toy_tasks import Toy
from unilab_core import Migration, Setup, TaskCfg, UserError, task
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl import evaluate, resume, train
from unilab_rl.config import TrainSetup
from unilab_rl.sweeps.planning import plan

TINY = {"train.total_steps": 8, "env.num_envs": 2, "eval.episodes": 2}
THEN = {"task.episode_steps": 3, "task.notes": "notes.txt", "task.second_stage_at": 4}


class LaterCfg(TaskCfg):
    """`notes` is now `diary`, `tags` and `prefers` are gone, and episodes are set in seconds."""

    migrations = (
        Migration(renamed={"notes": "diary"}, removed=["tags", "prefers"], implied={"wind": False}),
        Migration(
            removed=["episode_steps"], convert=lambda old: {"seconds": old["episode_steps"] / 2}
        ),
    )
    seconds: float = 10
    second_stage_at: int = 10**9
    clock: bool = True
    fault: str = ""
    wind: bool = True
    diary: str | None = None

    @property
    def episode_steps(self):
        return round(2 * self.seconds)

    def bundle(self, folder):
        return {"diary": Path(shutil.copy(self.diary, folder))} if self.diary else {}

    def bundled_keys(self):
        return ["diary"] if self.diary else []


@pytest.fixture
def upgrade(monkeypatch):
    later = task(LaterCfg, toy_tasks.toy.presets)(Toy)
    return lambda: monkeypatch.setattr(toy_tasks, "toy", later)


@pytest.fixture(params=["states its version", "is from before task_version"])
def old_run(request, upgrade):
    Path("notes.txt").write_text("kept")
    train("toy", TINY | THEN, run_dir="run")
    Path("notes.txt").unlink()
    if "before" in request.param:
        for file in (Path("run/config.yaml"), Path("run/task_files.json")):
            lines = file.read_text().splitlines(keepends=True)
            file.write_text("".join(line for line in lines if "task_version" not in line))
    upgrade()
    return Run.open("run")


def from_file(text):
    Path("mine.yaml").write_text(text)
    return configure(Setup, "toy", file=Path("mine.yaml")).task


def test_an_old_run_is_scored_unchanged_and_resumed_twice(old_run):
    written = Path("run/config.yaml").read_bytes()
    assert evaluate("run")["mean_length"] == 3
    assert Path("run/config.yaml").read_bytes() == written
    # The second time, its config is today's, and its manifest still the old one.
    for steps in (12, 16):
        assert resume("run", {"train.total_steps": steps})["environment_steps"] == steps
        cfg = old_run.setup(Setup).task
        assert (cfg.seconds, cfg.wind, Path(cfg.diary).read_text()) == (1.5, False, "kept")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["task_version"], config["task"]["diary"]) == (3, "notes.txt")


def test_an_edit_to_a_converted_key_is_still_caught(old_run):
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("episode_steps: 3", "episode_steps: 4"))
    with pytest.raises(UserError, match=r"task\.seconds was 1\.5, and is now 2\.0"):
        evaluate("run")


def test_an_old_run_starts_a_new_one_with_its_config_and_weights(old_run):
    keys = {"task.diary": None, "train.init_from": "run"}
    train("toy", keys, config="run/config.yaml", run_dir="new")
    cfg = Run.open("new").setup(Setup).task
    assert (cfg.seconds, cfg.wind, cfg.second_stage_at) == (1.5, False, 4)
    assert json.loads(Path("new/task_files.json").read_text())["task_version"] == 3


def test_a_users_file_is_current_unless_it_states_a_version(upgrade):
    upgrade()
    for start in ("task: {name: toy, ", "version: 1\ntask: {"):
        cfg = from_file(start + "seconds: 2}")
        assert (cfg.seconds, cfg.wind) == (2, True)
    with pytest.raises(UserError, match=r"Unknown key 'task\.notes'"):
        from_file("task: {notes: a}")
    cfg = from_file("task_version: 1\ntask: {notes: 007, episode_steps: 1e1}")
    assert (cfg.diary, cfg.seconds, cfg.wind) == ("007", 5, True)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("task_version: 2", "task_version 2 is from a later release"),
        ("version: 2", "version 2 is from a later release"),
        ("task_version: 0", "task_version must be a whole number"),
        ("task_version: new", "task_version must be a whole number"),
    ],
)
def test_an_unknown_version_is_refused_by_name(line, said):
    run = Run.create(Path("run"), configure(Setup, "toy"))
    Path("run/config.yaml").write_text(f"{line}\ntask: {{name: toy, new_key: 1}}")
    with pytest.raises(UserError, match=rf"config\.yaml: {said}"):
        run.setup(Setup)
    with pytest.raises(UserError, match=rf"config\.yaml: {said}"):
        configure(Setup, "toy", file=Path("run/config.yaml"))


def test_a_sweep_finds_its_old_runs_only_if_they_mean_the_same(upgrade):
    def job(*keys):
        return plan("toy", "default", None, keys, ["seed=1"], Path("sweep"))[0]

    old = job("task.episode_steps=3")
    Run.create(old.folder, configure(TrainSetup, "toy", overrides=old.setup))
    upgrade()
    assert job("task.seconds=1.5", "task.wind=false").folder == old.folder
    assert job("task.seconds=1.5").folder != old.folder
