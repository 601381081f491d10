import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conceptray.embedding.towers.quantise import (
    LEAST_STEP,
    TOP_LEVEL,
    ZERO_POINT,
    add_in_place,
    fixed_levels,
    token_levels,
)

numbers = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
cases = given(st.integers(0, 999), st.integers(1, 70), st.sampled_from([0.0, 1e-3, 1.0, 300.0]))


def activations(seed, width, spread, dtype):
    torch.manual_seed(seed)
    return (spread * torch.randn(2, 3, width)).to(dtype), (0.1 + torch.rand(width)).to(dtype)


@numbers
@cases
def test_fixed_levels_are_rounded_down_and_clipped(dtype, seed, width, spread):
    x, gain = activations(seed, width, spread, dtype)
    offset = 128 + torch.randn(width)
    exact = (offset.double() + x.double() * gain.double()).clamp(0, 255)
    assert (exact - fixed_levels(x, gain.float(), offset) - 0.5).abs().max() <= 0.5001


@numbers
@cases
def test_token_levels_are_those_of_torchs_own_operations(dtype, seed, width, spread):
    x, gain = activations(seed, width, spread, dtype)
    smoothed = x * gain
    up = smoothed.amax(-1, keepdim=True) / (TOP_LEVEL - ZERO_POINT)
    down = smoothed.amin(-1, keepdim=True) / (1 - ZERO_POINT)
    scale = 1 / torch.maximum(up, down).clamp_min(LEAST_STEP)
    levels, steps = token_levels(x, gain.float())
    assert levels.float().equal((smoothed * scale).round().float() + ZERO_POINT)
    assert steps.equal(1 / scale.float())


@numbers
@cases
def test_adding_in_place_equals_torchs_sum(dtype, seed, width, spread):
    y, _ = activations(seed, width, spread, dtype)
    for x in (torch.randn(y.shape), torch.randn(3, 2, width).transpose(0, 1)):
        expected = x + y
        add_in_place(x, y)
        assert x.equal(expected)
