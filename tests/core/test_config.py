from pathlib import Path

import pytest

from unilab_core import UserError
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup

CLEAN = "seed: 3\nalgo:\n  learning_rate: 0.001\ntrain:\n  total_steps: 100000\n"


def load(contents, *overrides):
    Path("my config.yaml").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return configure(TrainSetup, "toy", file=Path("my config.yaml"), overrides=overrides)


def test_overrides_beat_the_file_which_beats_the_preset():
    setup = load(CLEAN, "seed=4")
    assert (setup.seed, setup.train.total_steps, setup.train.warmup_steps) == (4, 100_000, 40)


def test_a_removed_key_is_dropped_from_a_stored_config_and_unknown_elsewhere():
    assert load("version: 1\n" + CLEAN + "env: {compile: auto}\n") == load(CLEAN)
    with pytest.raises(UserError, match=r"Unknown key 'env\.compile'"):
        load(CLEAN, "env.compile=auto")


def test_a_printed_config_reads_back_the_same():
    assert load(load(CLEAN).to_yaml()) == load(CLEAN)


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3").replace("100000", "1e5"),
        CLEAN.replace("100000", "100_000  # é"),
        CLEAN + "env:\n  # num_envs: 2\n",
        CLEAN + "  # keep\nreplay: {}\n",
        CLEAN.replace("algo:\n", "algo:\n  actor:\n    # width: 4\n"),
        CLEAN.replace("train:\n  ", "train."),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(contents):
    assert load(contents) == load(CLEAN)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN + "seed: 4\n", "duplicate key"),
        (CLEAN.replace("  learning", "\tlearning"), "line 3"),
        ("- seed\n", "not a list"),
        ("sede: 1\n", "Did you mean 'seed'"),
        ("train: 5\n", "train is a section"),
        ("seed: .nan\n", "seed: "),
        ("seed: !!python/object/apply:os.getpid []\n", "Cannot read"),
        ("seed: ${oc.env:HOME}\n", r"\$\{oc.env:HOME\}"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(contents, message):
    with pytest.raises(UserError, match=message):
        load(contents)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed", "KEY=VALUE"),
        ("env.num_envs=0", "env.num_envs"),
        ("task.name=cartpole", "task.name"),
    ],
)
def test_a_bad_override_is_refused_with_its_cause(override, message):
    with pytest.raises(UserError, match=message):
        load(CLEAN, override)


@pytest.mark.parametrize("text", ["take #2/a.parquet", "day 1: whisk", "C:\\data\\é, 2", "a=b"])
def test_a_path_in_an_override_stays_as_typed(text):
    assert load(CLEAN, f"task.fault={text}").task.fault == text
