"""The replay buffer against a plain list. Every observation is a distinct number."""

from itertools import count

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unilab_rl.algorithms.flash_sac.replay import ReplayBuffer, ReplayShape

GAMMA, NUM_ENVS = 0.5, 2
GOES_ON, FAILS, TIMES_OUT = range(3)


class Both:
    """Feeds a replay and a list of (obs, next obs, action, reward, discount) the same steps."""

    def __init__(self, capacity, n_step):
        self.replay = ReplayBuffer(
            ReplayShape(capacity, NUM_ENVS, n_step, 1, 1), GAMMA, torch.device("cpu")
        )
        self.n_step, self.numbers, self.pending, self.rows = n_step, count(), [], []
        self.begin()

    def begin(self):
        while self.pending:
            self.store()
        self.obs = [next(self.numbers) for _ in range(NUM_ENVS)]
        self.replay.begin(column(self.obs))

    def step(self, endings):
        before, final = self.obs, [next(self.numbers) for _ in range(NUM_ENVS)]
        self.obs = [
            next(self.numbers) if end else obs for obs, end in zip(final, endings, strict=True)
        ]
        self.pending.append(list(zip(before, final, endings, strict=True)))
        ends = torch.tensor(endings)
        self.replay.add(
            -column(before),
            column(final),
            ends == FAILS,
            ends == TIMES_OUT,
            column(final),
            column(self.obs),
        )
        if len(self.pending) == self.n_step:
            self.store()

    def change_stage(self):
        self.pending.clear()
        self.replay.drop_pending()

    def store(self):
        for window in zip(*self.pending, strict=True):
            reward, discount = 0, 1
            for _, final, ending in window:
                reward, discount = reward + discount * final, discount * GAMMA * (ending != FAILS)
                if ending:
                    break
            self.rows.append((window[0][0], final, -window[0][0], reward, discount))
        del self.pending[0]

    def sampled(self):
        size = 20 * len(self.replay)  # enough to see every row
        obs, *rest = self.replay.sample(size, torch.Generator().manual_seed(0))
        return set(zip(*(part.flatten().tolist() for part in (*obs.chunk(2), *rest)), strict=True))


def column(values):
    return torch.tensor(values).float()[:, None]


endings = st.tuples(*[st.sampled_from([GOES_ON] * 4 + [FAILS, TIMES_OUT])] * NUM_ENVS)
events = st.one_of(*[endings.map(list)] * 8, st.sampled_from(["change_stage", "begin"]))


@given(st.integers(1, 24), st.integers(1, 4), st.lists(events, min_size=20, max_size=60))
def test_replay_holds_the_newest_rows_of_a_plain_list(capacity, n_step, history):
    both = Both(capacity, n_step)
    for event in history:
        getattr(both, event)() if isinstance(event, str) else both.step(event)
        if held := len(both.replay):
            assert held < capacity + NUM_ENVS
            assert both.sampled() == set(both.rows[-held:])


def test_replay_fills_its_capacity_with_episodes_of_ordinary_length():
    both = Both(capacity=100, n_step=3)
    for step in range(300):
        both.step([TIMES_OUT * (step % 12 == 0), FAILS * (step % 17 == 0)])
    assert len(both.replay) == 100


@pytest.mark.parametrize(("ending", "discount"), [(TIMES_OUT, GAMMA**2), (FAILS, 0)])
def test_a_window_cut_at_its_second_step_ends_at_the_final_observation(ending, discount):
    both = Both(capacity=10, n_step=3)
    for ends in ([GOES_ON, GOES_ON], [ending, GOES_ON], [GOES_ON, GOES_ON]):
        both.step(ends)
    # Env 0 sees 0, 2, 4, and is reset to 6. Env 1 sees 1, 3, 5, 8.
    whole = 3 + GAMMA * 5 + GAMMA**2 * 8
    assert both.sampled() == {(0, 4, 0, 2 + GAMMA * 4, discount), (1, 8, -1, whole, GAMMA**3)}


def test_a_saved_replay_truncates_the_episodes_that_the_stop_cut():
    both = Both(capacity=12, n_step=3)
    for _ in range(9):
        both.step([GOES_ON, GOES_ON])
    saved, both.replay = both.replay.state_dict(), Both(12, 3).replay
    both.replay.load_state_dict(saved)
    both.begin()
    for _ in range(3):
        both.step([GOES_ON, GOES_ON])
    assert both.sampled() == set(both.rows[-12:])
