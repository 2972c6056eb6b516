"""Each native loop against torch's own operation, on tensors of awkward layouts and values."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.linalg import cross, vector_norm

from unilab_core.compiling.compiled import Compiled

CPU = torch.device("cpu")
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, -2.5, 1.0])


def written(x, change):
    change(copy := x.clone())
    return copy


# Each takes two (a, b, c) tensors of floats, and indices below the smallest of a, b and c.
OPERATIONS = {
    "arithmetic": lambda x, y, i: [x + y, x - y[0], x * y[:, :1], x / y, -x, 2 - x, 1 / x, x**2],
    "scaled": lambda x, y, i: [x.add(y, alpha=0.3), x.sub(y, alpha=2), x.addcmul(y, x, value=2)],
    "rounding": lambda x, y, i: [x.floor(), x.round(), x.frac(), x % 0.7, x % -1, x.abs().sqrt()],
    "functions": lambda x, y, i: [x.exp(), x.log(), x.tanh(), x.sin(), x.cos(), x.atan2(y)],
    "extremes": lambda x, y, i: [x.minimum(y), x.maximum(y), x.clamp(-1, 1), x.clamp(y, y + 1)],
    "one_sided": lambda x, y, i: [x.clamp_min(0), x.clamp(max=y), x.copysign(y.nan_to_num())],
    "finite": lambda x, y, i: [x.nan_to_num(), x.nan_to_num(1, 2, -2), x.nan_to_num(1, 1, 1)],
    "comparing": lambda x, y, i: [x < y, x <= 0.5, x > 0, x >= y, x == 1, x != y, x.isfinite()],
    "logic": lambda x, y, i: [(x > 0) & (y > 0), (x > 0) | ~(y > 0), x.logical_and(y), ~i, i & 1],
    "choosing": lambda x, y, i: [x.where(y > 0, y), x.where(y[..., :1] > 0, 2), i.where(i > 0, 7)],
    "whole": lambda x, y, i: [i + 1, i * -3, (i - 5) % 3, i % -2, i / 2, i // 2, i < 0.5, i * 0.5],
    "casts": lambda x, y, i: [x.bool(), (x > 0).long(), i.float(), i.int().sum(), x.double() + y],
    "sums": lambda x, y, i: [x.sum(), x.sum(-1), x.mean((0, 2), True), (x > 0).sum(1)],
    "reductions": lambda x, y, i: [x.amax(2), x.amin((0, 1)), x.any(0), (x > 0).all(), x.norm()],
    "scalars": lambda x, y, i: [x.sum() + y.amax(), x[0, 0, 0].minimum(y[0, 0, 0]), i[0] + i[1]],
    "norms": lambda x, y, i: [vector_norm(x, dim=1), vector_norm(x, 1, dim=-1, keepdim=True)],
    "products": lambda x, y, i: [x @ y.mT, x[0].T @ y[0], x.lerp(y.nan_to_num(0, 0, 0), 0.3)],
    "cross": lambda x, y, i: cross(torch.stack([x, y, x * x], -1), torch.stack([y, x, y], -1)[:1]),
    "joining": lambda x, y, i: [torch.cat([x, y[:, :0], y > 0], 1), torch.stack([x, y], -2)],
    "moving": lambda x, y, i: [x.flip(0, 2), x.mT.reshape(-1), x.roll(1, 1), x[1:].sum(0)],
    "making": lambda x, y, i: [torch.eye(3), torch.full_like(x, 2), x.new_zeros(2), x.new_ones(1)],
    "picking": lambda x, y, i: [x[i], x[:, -i], x.index_select(2, i), x[i[:, None], i], x[i, :, i]],
    "gather": lambda x, y, i: x.gather(1, i.view(1, -1, 1).expand(len(x), -1, x.shape[2])),
    "putting": lambda x, y, i: [
        written(x, lambda x: x.__setitem__((slice(None), i), y[:, i])),
        written(x, lambda x: x.__setitem__(i, 3.0)),
        x.index_add(2, i, y[..., i]),
        x.index_put((i, i), y[i, i], accumulate=True),
    ],
    "in_place": lambda x, y, i: [
        written(x, lambda x: x[:, 0].mul_(y[:, -1]).clamp_(-1, 1)),
        written(x, lambda x: x[0].copy_(y[:1, 0])),
        written(x, lambda x: x[..., ::2].fill_(4).unsqueeze_(0).sub_(1)),
        written(x, lambda x: x.mT.zero_().cumsum_(0)),
    ],
}


@st.composite
def operands(draw):
    rng = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    sizes = st.sampled_from([(1, 1, 1), (1, 4, 1), (2, 3, 9), (1, 3, 37), (2, 4, 37)])
    shape = draw(sizes.flatmap(st.permutations))

    def floats():
        values = torch.randn([2 * size for size in shape], generator=rng)
        if draw(st.booleans()):
            special = SPECIAL[torch.randint(8, values.shape, generator=rng)]
            values = values.where(torch.rand(values.shape, generator=rng) < 0.8, special)
        strided = values[1::2, ::2, : shape[2]]
        layouts = [strided, strided.contiguous(), strided.mT.contiguous().mT]
        return draw(st.sampled_from([*layouts, strided[:, :1].expand(shape)]))

    return floats(), floats(), torch.randint(min(shape), (5,), generator=rng)


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=12)
@given(operands())
def test_loops_give_what_torch_gives(name, inputs):
    actual = Compiled(OPERATIONS[name], CPU, True, ())(*inputs)
    expected = OPERATIONS[name](*inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=2e-5, equal_nan=True)


@pytest.mark.parametrize("pick", [lambda x, i: x[i], lambda x, i: x.index_put((i,), x[:1])])
@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_out_of_range_is_an_error(pick, index):
    compiled = Compiled(pick, CPU, True, ())
    compiled(torch.ones(3), torch.tensor([2]))
    with pytest.raises(IndexError, match=r"env\.compile=false"):
        compiled(torch.ones(3), torch.tensor([index]))


def test_draws_are_those_of_the_generator_in_order():
    def draw(rng, other):
        uniform = [torch.rand(shape, generator=rng) for shape in ((3,), (40, 2), ())]
        rest = torch.poisson(torch.ones(2), generator=rng), torch.rand(2, generator=other)
        return uniform, rest, torch.rand(5, generator=rng)

    ours, plain = ([torch.Generator().manual_seed(seed) for seed in (1, 2)] for _ in range(2))
    compiled = Compiled(draw, CPU, True, ())
    for _ in range(3):
        torch.testing.assert_close(compiled(*ours), draw(*plain), rtol=0, atol=0)
