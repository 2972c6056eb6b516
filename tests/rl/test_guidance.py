"""A task's suggested action, and the actor that starts still."""

import pytest
import torch

from rl.test_learner import batch, fast_and_slow, grouped, learner
from support import close
from unilab_core import UserError
from unilab_rl import train
from unilab_rl.replay.layout import ObservationLayout


@pytest.mark.parametrize(("index", "weight"), [(0, 2.0), (20, 0.5)])
def test_guidance_adds_the_squared_distance_from_the_suggestion_and_halves(index, weight):
    given = batch()
    given.critic_obs[:32, -2:] = torch.tensor([0.3, -0.4])
    plain = grouped(fast_and_slow)
    guided = grouped(fast_and_slow, guidance=2, guidance_half_life=10)
    # Both actors' means are zero.
    extra = guided.update(given, index)["actor"] - plain.update(given, index)["actor"]
    close(extra, weight * 0.25)


@pytest.mark.parametrize("compact", [False, True])
def test_the_suggestion_is_stored_as_the_end_of_what_the_critic_sees(compact):
    obs = {"actor": [[1.0]], "critic": [[1.0, 2]], "suggestion": [[3.0]]}
    layout = ObservationLayout.of(
        {"actor": 1, "critic": 2, "suggestion": 1}, compact, ("suggestion",)
    )
    rows = layout.pack({group: torch.tensor(values) for group, values in obs.items()})
    assert rows.shape[1] == layout.width
    assert [part.tolist() for part in layout.unpack(rows)] == [[[1]], [[1, 2, 3]]]


def test_guidance_without_a_suggestion_is_refused():
    with pytest.raises(UserError, match="group named 'suggestion'"):
        train("toy", {"algo.guidance": 1})


def test_the_calm_actor_starts_at_the_zero_action():
    mean, log_std = learner(actor={"name": "calm"}).actor(batch().actor_obs)
    close(mean.detach(), 0)
    close(log_std.detach().exp(), 0.15)
