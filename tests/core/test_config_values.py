"""A value is read by the type of its key, on a command line and in a YAML file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import refusal
from unilab_core import Config, Setup, TaskCfg, UserError, task
from unilab_core.config import merge, read_yaml
from unilab_core.tasks import configure
from unilab_rl.cli import evaluate, sweep, train
from unilab_rl.config import TrainSetup
from unilab_rl.sweeps.planning import plan


@dataclass
class Label:
    text: str
    size: int


class Fields(Config):
    text: str = ""
    maybe: str | None = "given"
    path: Path = Path()
    count: int = 0
    real: float = 0.0
    flag: bool = False
    switch: Literal["on", "off"] = "on"
    either: int | Literal["no"] = 0
    names: tuple[str, ...] = ()
    pair: tuple[str, int] = ("", 0)
    by_name: dict[str, float] = {}
    label: Label | None = None
    free: dict[str, Any] = {}


def typed(*overrides):
    return Fields.parse(merge([overrides]))


def written(contents):
    Path("c.yaml").write_text(contents, encoding="utf-8")
    return Fields.parse(read_yaml(Path("c.yaml")))


NUMBER_LIKE = ["2024_01_05", "007", "1.10", "1e3", "0x1F", "12:30", "+1", "24", ".inf", "1.0e-05"]
MEANINGS = [
    *(("text", text, text) for text in [*NUMBER_LIKE, "no", "True", "true", "2024-01-05", "???"]),
    ("text", "'007'", "007"),
    ("text", "!!str 007", "007"),
    ("text", "9" * 5000, "9" * 5000),
    ("maybe", "007", "007"),
    ("maybe", "null", None),
    ("maybe", "", None),
    ("maybe", '"null"', "null"),
    ("path", "1.10", Path("1.10")),
    ("count", "024", 24),
    ("count", "-08", -8),
    ("count", "1e6", 10**6),
    ("count", "150_000", 150_000),
    ("count", "0x10", 16),
    ("count", "off", 0),
    ("real", "010.5", 10.5),
    ("real", "3E-4", 0.0003),
    ("flag", "yes", True),
    ("flag", "1", True),
    ("switch", "off", "off"),
    ("either", "no", "no"),
    ("either", "010", 10),
    ("names", "[01, 1.10, on]", ("01", "1.10", "on")),
    ("pair", "[010, 010]", ("010", 10)),
    ("by_name", "{007: 1e1, 7: 2, no: 3}", {"007": 10, "7": 2, "no": 3}),
    ("label", "{text: 010, size: 010}", Label("010", 10)),
    (
        "free",
        "{a: 1e6, b: [no, '1', ~], c: {2: x}}",
        {"a": 1e6, "b": [False, "1", None], "c": {2: "x"}},
    ),
]


@pytest.mark.parametrize(("key", "text", "value"), MEANINGS, ids=lambda part: str(part)[:20])
def test_the_fields_type_decides_on_a_command_line_and_in_a_file(key, text, value):
    assert getattr(typed(f"{key}={text}"), key) == value
    assert getattr(written(f"{key}: {text}\n"), key) == value


@pytest.mark.parametrize(
    "text",
    ["[2024] take", "[a]", "{x}", "*.npz", "#1", "&b", "@c", "%d", "- e", "'til", "${", "a:"],
)
def test_yamls_punctuation_is_plain_text_on_a_command_line(text):
    assert typed(f"text={text}").text == text


@given(st.text("0123456789._-+:eExXnoyN ", max_size=6))
def test_any_text_survives_being_written_and_read(text):
    fields = Fields(text=text, maybe=text, free={text: text})
    assert written(fields.to_yaml()) == fields


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("count=1:30", "count: .*'1:30'"),
        ("count=1.5", "count: "),
        ("count=yes", "count takes a number, not yes"),
        ("real=true", "real takes a number, not true"),
        ("count=" + "9" * 5000, "count: a number has at most 100 digits, not 5,000"),
        ("names=[a, b", "names: line"),
        ("free=" + "[" * 200, "free: .*nested over 32 deep"),
        ("free" + ".a" * 2000 + "=1", "1 to 32 names"),
    ],
    ids=lambda part: part[:20],
)
def test_a_value_that_does_not_fit_is_refused_by_its_key(override, message):
    with pytest.raises(UserError, match=message):
        typed(override)


def test_overrides_reach_into_lists_and_mappings():
    fields = typed("names=[a, b, c]", "names.0=01", "names[-1]=03", "free={a: 1}", "free={b: 2}")
    assert (fields.names, fields.free) == (("01", "b", "03"), {"a": 1, "b": 2})
    with pytest.raises(UserError, match="3 is no index into a list of 1"):
        typed("names=[a]", "names.3=b")


def test_a_section_typed_whole_is_a_mapping_before_it_is_parsed():
    assert merge([["viser={port: 0}"]]) == {"viser": {"port": 0}}


def test_merging_leaves_the_callers_values_alone():
    mine = {"free": {"a": [1]}}
    assert merge([mine, ["free.a.0=2"]]) == {"free": {"a": [2]}}
    assert mine == {"free": {"a": [1]}}


def test_anchors_and_merge_keys_work():
    fields = written("by_name: &b {x: 1, y: 2}\nfree:\n  <<: *b\n  y:\t3\n")
    assert fields.free == {"x": 1, "y": 3}


LAUGHS = "".join(f"k{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("free: " + "[" * 200 + "]" * 200, "line 1.*nested over 32 deep"),
        ("free: " + "[" * 100_000, "line 1.*nest"),
        ("free: &a [*a]", "nested over 32 deep"),
        ("k0: &a0 x\n" + LAUGHS, "over 100,000 values"),
        ("count: " + "9" * 5000, "at most 100 digits"),
        ("text: !!timestamp 2024-13-45", "line 1.*!!timestamp is not supported"),
        ("text: !!python/object/apply:pathlib.Path [1]", "!!python/object.* is not supported"),
        ("? [a]\n: 1", "a key must be a name"),
        ("count:\xa03\ntext: a", "line 2.*no-break"),
        ("free:\n\ta: 1", "line 2.*not tabs"),
        ("```yaml\ncount: 1\n```", "near '```yaml'"),
        ("just words", "not 'just words'"),
        ("text: \0", "UTF-8"),
    ],
    ids=lambda part: part[:20],
)
def test_a_file_past_reading_gets_a_message(contents, message):
    with pytest.raises(UserError, match=message):
        written(contents)


def test_a_config_may_be_under_the_home_folder_and_leave_a_mapping_empty(monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("x").write_text("seed: 011\nenv:\n  sim:\n    # cone: elliptic\n")
    train.main(["--task", "toy", "--config=~/x", "--print-config"])
    assert "seed: 11\n" in capsys.readouterr().out
    assert "Cannot read ~nobody_here" in refusal(
        train.main, capsys, "--task", "toy", "--config=~nobody_here", "--print-config"
    )


@pytest.mark.parametrize("command", [train, evaluate, sweep])
def test_a_key_typed_as_a_flag_gets_a_hint(command, capsys):
    start = ["--task", "toy", *["--over", "seed=1"] * (command is sweep)]
    assert "as in seed=3" in refusal(command.main, capsys, *start, "--seed", "3")
    assert "as in env.num_envs=4" in refusal(command.main, capsys, *start, "--env.num-envs=4")


def test_a_key_outside_its_section_is_pointed_to_it():
    with pytest.raises(UserError, match=r"Did you mean 'env\.num_envs'"):
        configure(TrainSetup, "toy", overrides=["num_envs=4"])


def test_a_preset_may_have_another_parts_section_but_no_unknown_one(monkeypatch):
    mine = task(TaskCfg, presets=Path.cwd())(lambda setup: None)
    monkeypatch.setattr("unilab_core.tasks.load_task", lambda name: mine)
    Path("default.yml").write_text("seed: 010\nenv:\ntrain: {threads: 1}\nviser.port: 1\n")
    Path("typo.yaml").write_text("trian: {threads: 1}\n")
    assert configure(Setup, "mine").seed == 10
    with pytest.raises(UserError, match=r"typo\.yaml: Unknown section 'trian'.*mean 'train'"):
        configure(Setup, "mine", "typo")


def test_a_sweeps_values_are_read_by_type_and_may_hold_commas():
    def swept(*over):
        return [job.setup for job in plan("toy", "default", None, [], over, Path("sweep"))]

    assert [s["seed"] for s in swept("seed=010, 1e1, 08")] == [10, 10, 8]
    faults = [s["task"]["fault"] for s in swept("task.fault=007,7,1.10,'a,b'")]
    assert faults == ["007", "7", "1.10", "a,b"]
    gravities = [s["env"]["sim"]["gravity"] for s in swept("env.sim.gravity=[0,0,-1],[0, 0, -9]")]
    assert gravities == [[0, 0, -1], [0, 0, -9]]
    many = ",".join(map(str, range(1, 102)))
    with pytest.raises(UserError, match="10,201 combinations"):
        swept(f"seed={many}", f"algo.batch_size={many}")


class Ball(Config):
    kind: Literal["ball"]
    size: float


class Mesh(Config):
    kind: Literal["mesh"]
    size: str


class Tag(NamedTuple):
    text: str
    copies: int


class Prop(Config):
    shape: Ball | Mesh
    label: Tag


def test_text_stays_text_in_a_unions_member_and_in_a_named_tuple():
    for kind, size in (("mesh", "1.10"), ("ball", 1.1)):
        prop = Prop.parse(merge([[f"shape={{kind: {kind}, size: 1.10}}", "label=[007, 007]"]]))
        assert (prop.shape.size, prop.label) == (size, ("007", 7))
