"""A compiled method does to its object, and returns, what the method itself would."""

from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import pytest
import torch

from devices import with_graphs
from unilab_core import UserError
from unilab_core.compiling import eager
from unilab_core.compiling.compiled import Compiled
from unilab_core.compiling.native.library import load_library

ONE = torch.ones(2)


@pytest.fixture(autouse=True, params=[nullcontext, with_graphs])
def _either_player(request):
    with request.param():
        yield


def compiled(method, setting=True):
    return Compiled(method, torch.device("cpu"), setting, ())


def firsts(tensors):
    return [tensor[0].item() for tensor in tensors]


@dataclass(frozen=True)
class Pair:
    low: torch.Tensor
    high: torch.Tensor


class Counter:
    runs = 0

    def __init__(self):
        self.now = self.before = torch.zeros(2)
        self.total, self.gain = torch.zeros(2), 1.0
        self.past = deque([self.now, self.now], maxlen=2)
        self.by_name = {"pair": Pair(self.now, self.now)}

    @cached_property
    def ten(self):
        return torch.tensor([10.0, 10.0])

    def step(self, x):
        type(self).runs += 1
        self.before, self.now = self.now, self.now + self.gain * x
        self.total += self.now
        self.past.append(self.now)
        self.by_name["pair"] = Pair(self.now - self.ten, self.now + self.ten)
        return self.now * 2


def test_state_moves_on_and_earlier_results_stay():
    counter = Counter()
    step, total, results, nows = compiled(counter.step), counter.total, [], []
    for _ in range(6):
        results.append(step(ONE))
        nows.append(counter.now)
    assert firsts(results) == [2, 4, 6, 8, 10, 12]
    assert firsts(nows) == [1, 2, 3, 4, 5, 6]
    assert counter.total is total
    assert firsts([total, counter.before, *counter.past]) == [21, 5, 5, 6]
    assert firsts(vars(counter.by_name["pair"]).values()) == [-4, 16]


def test_the_python_is_not_run_again():
    step = compiled(Counter().step)
    for _ in range(4):
        step(ONE.clone())
    runs = Counter.runs
    for _ in range(20):
        step(ONE.clone())
    assert Counter.runs == runs


@pytest.mark.parametrize(
    ("change", "result", "total"),
    [
        (lambda counter: setattr(counter, "gain", 3.0), 14, 17),
        (lambda counter: setattr(counter, "now", 9 * ONE), 20, 20),
        (lambda counter: setattr(counter, "now", torch.tensor([9.0, 0, 9, 0])[::2]), 20, 20),
        (lambda counter: setattr(counter, "total", 100 * ONE), 10, 105),
        (lambda counter: counter.now.fill_(9), 20, 20),
        (lambda counter: counter.total.share_memory_(), 10, 15),
        (lambda counter: setattr(counter.total, "data", 100 * ONE), 10, 105),
    ],
)
def test_a_change_between_calls_is_followed(change, result, total):
    counter = Counter()
    step = compiled(counter.step)
    for _ in range(4):
        step(ONE)
    change(counter)
    assert firsts([step(ONE), counter.total]) == [result, total]


def test_attributes_that_began_as_one_tensor_part():
    class Lagging:
        def __init__(self):
            self.now = self.before = torch.zeros(2)

        def step(self, x):
            self.before, self.now = self.now, x + 0

    lagging = Lagging()
    step = compiled(lagging.step)
    for value in range(1, 5):
        step(value * ONE)
        assert firsts([lagging.before, lagging.now]) == [value - 1, value]


def test_a_container_stays_the_one_that_others_hold():
    held = {"total": torch.zeros(2), "gain": 1.0}
    task = SimpleNamespace(one=held, other=held)

    def add(x):
        task.one["total"] = task.other["total"] + task.other["gain"] * x

    step = compiled(add)
    for gain in (1.0, 1.0, 1.0, 10.0):
        held["gain"] = gain
        step(ONE)
    assert task.one is task.other is held
    assert firsts([held["total"]]) == [13]


def test_a_network_is_followed_and_gives_no_gradients():
    network = torch.nn.Linear(2, 1, bias=False)
    step = compiled(torch.inference_mode()(lambda x: network(x.expand(3, 2).mT.reshape(3, 2))[0]))
    for weight in (1.0, 1.0, 1.0, 2.0):
        network.load_state_dict({"weight": torch.full((1, 2), weight)}, assign=True)
        assert step(torch.tensor([3.0, 5.0])).numpy().tolist() == [6 * weight]


@dataclass(slots=True)
class Slotted:
    value: torch.Tensor


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, box=Slotted(ONE): box.value + x, "Slotted has slots"),  # noqa: B008
        (lambda x: eager(lambda counter: counter.now + x)(Counter()), "takes a Counter"),
        (lambda x: x.new_empty(0).resize_(99).fill_(1), "resize_ moves"),
        (lambda x: torch.multinomial(x.add_(1), 1), "recording it raised"),
    ],
)
def test_what_a_replay_would_get_wrong_is_refused(function, cause):
    with pytest.raises(UserError, match=cause):
        compiled(function)(torch.zeros(2))


def test_a_literal_is_new_in_each_call():
    step = compiled(lambda x: torch.tensor([1.0, 1.0]).add_(x))
    assert firsts(step(ONE) for _ in range(4)) == [2] * 4


def test_an_eager_function_may_read_values():
    @eager
    def count_positive(x):
        return torch.tensor([float(len(x[x > 0]))])

    step = compiled(lambda x: 10 * count_positive(x - 1))
    inputs = [[0.0, 2.0], [3.0, 2.0], [0.0, 0.0], [5.0, 0.0]]
    assert firsts(step(torch.tensor(x)) for x in inputs) == [10, 20, 0, 10]


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist()[0] * 2,
        lambda x: x[x > 0].sum(),
        lambda x: torch.tensor([x.sum(), 0]),
        torch.inference_mode()(lambda x: 4 if x[0] > 1 else 2),
    ],
)
def test_reading_values_is_refused_by_line_or_else_runs_as_written(read, capsys):
    counter = Counter()

    def step(x):
        return counter.step(x) + read(x)

    with pytest.raises(UserError, match=r"reads a tensor's values.*test_compiled\.py:\d+"):
        compiled(step)(ONE)
    assert firsts([counter.now, counter.total]) == [0, 0]
    falling_back = compiled(step, "auto")
    assert firsts([falling_back(ONE), falling_back(2 * ONE)]) == [4, 10]
    assert capsys.readouterr().err.count("cannot be compiled") == 1


def test_a_number_that_changes_in_every_call_is_right_and_is_named(capsys):
    class Clock:
        def __init__(self):
            self.ticks = 0

        def step(self, x):
            self.ticks += 1
            return self.ticks * x

    step = compiled(Clock().step, "auto")
    assert firsts(step(ONE) for _ in range(20)) == list(range(1, 21))
    assert "Clock.ticks keeps changing" in capsys.readouterr().err


@pytest.mark.parametrize("rebinds", [True, False])
def test_state_in_a_closure_is_right_and_is_named(rebinds, capsys):
    total, seen = torch.zeros(2), []

    def remember(x):
        nonlocal total
        if rebinds:
            total = total + x
        else:
            seen.append(x)
        return sum(seen, total)

    step = compiled(remember, "auto")
    assert firsts(step(ONE) for _ in range(3)) == [1, 2, 3]
    assert "remember keeps state outside any attribute" in capsys.readouterr().err


def test_inference_mode_may_come_and_go():
    step, results = compiled(Counter().step), []
    for inference in (True, True, True, False, True, False):
        with torch.inference_mode(inference):
            results.append(step(ONE.clone()))
    assert firsts(results) == [2, 4, 6, 8, 10, 12]


@pytest.mark.parametrize("_either_player", [nullcontext], indirect=True)
def test_a_machine_needs_a_compiler_once_at_most(tmp_path, monkeypatch, capsys):
    load_library()
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    load_library.cache_clear()
    assert firsts([compiled(Counter().step)(ONE)]) == [2]

    monkeypatch.setattr("unilab_core.compiling.native.library.user_cache_path", lambda _: tmp_path)
    load_library.cache_clear()
    assert firsts([compiled(Counter().step, "auto")(ONE)]) == [2]
    assert "C++ compiler" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"C\+\+ compiler"):
        compiled(Counter().step)(ONE)
