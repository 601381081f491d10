"""Changes of number type in one pass, compiled by Numba. torch takes up to nine, and a tenth of a model's time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit, types
from numba.extending import overload
from torch import Tensor

ZERO_POINT = 40  # Each activation dips only a little below zero, so most of the byte goes to positive values.
TOP_LEVEL = 253  # Short of 255, to leave room for the rounding of the scale.
LEAST_STEP = 1e-6


def fixed_levels(x: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
    """`offset + x * gain`, rounded down and clipped to a byte."""
    levels = torch.empty(x.shape, dtype=torch.uint8)
    _fill_fixed(_rows(x), gain.numpy(), offset.numpy(), _rows(levels))
    return levels


def token_levels(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    """Bytes, and each token's step, so that `(levels - ZERO_POINT) * step` is nearly `x * gain`."""
    levels, steps = torch.empty(x.shape, dtype=torch.uint8), torch.empty(*x.shape[:-1], 1)
    _fill_by_token(_rows(x), gain.numpy(), _rows(levels), _rows(steps))
    return levels, steps


def add_in_place(x: Tensor, y: Tensor) -> None:
    """`x += y`, for an fp32 `x`. Given bf16, torch would first copy `y` into fp32."""
    if y.dtype == torch.bfloat16 and x.is_contiguous():
        _add(_rows(x), _rows(y))
    else:
        x += y


def _rows(x: Tensor) -> np.ndarray:
    """NumPy has no bf16, so it sees the bits."""
    numbers = x.view(torch.uint16) if x.dtype == torch.bfloat16 else x
    return numbers.flatten(0, -2).numpy()


def _float(value: Any) -> Any:
    """An element of `_rows` as fp32."""


def _rounded_like(value: Any, rows: np.ndarray) -> Any:
    """An fp32 value rounded to the number type of `rows`, as torch rounds after each operation."""


@overload(_float, inline="always")
def _compile_float(value: Any) -> Callable:
    def from_bf16(value: Any) -> Any:
        return np.uint32(np.uint32(value) << 16).view(np.float32)

    def unchanged(value: Any) -> Any:
        return value

    return unchanged if value == types.float32 else from_bf16


@overload(_rounded_like, inline="always")
def _compile_rounded_like(value: Any, rows: Any) -> Callable:
    def to_bf16(value: Any, rows: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        half_to_even = 0x7FFF + ((bits >> 16) & 1)
        return np.uint32((bits + half_to_even) & 0xFFFF0000).view(np.float32)

    def unchanged(value: Any, rows: Any) -> Any:
        return value

    return unchanged if rows.dtype == types.float32 else to_bf16


@njit(nogil=True, cache=True)
def _add(x: np.ndarray, y: np.ndarray) -> None:
    for token in range(x.shape[0]):
        for channel in range(x.shape[1]):
            x[token, channel] += _float(y[token, channel])


@njit(nogil=True, cache=True, fastmath={"contract", "nnan", "nsz"})
def _fill_fixed(x: np.ndarray, gain: np.ndarray, offset: np.ndarray, levels: np.ndarray) -> None:
    for token in range(x.shape[0]):
        for channel in range(x.shape[1]):
            level = offset[channel] + _float(x[token, channel]) * gain[channel]
            levels[token, channel] = np.int32(min(max(level, np.float32(0)), np.float32(255)))


@njit(nogil=True, cache=True, error_model="numpy")
def _fill_by_token(x: np.ndarray, gain: np.ndarray, levels: np.ndarray, steps: np.ndarray) -> None:
    smoothed = np.empty(x.shape[1], np.float32)
    signed, unsigned = smoothed.view(np.int32), smoothed.view(np.uint32)
    for token in range(x.shape[0]):
        for channel in range(x.shape[1]):
            smoothed[channel] = _rounded_like(_float(x[token, channel]) * gain[channel], x)

        # The extremes are found on the bits, since a maximum of floats is not vectorised.
        top, bottom = np.int32(0), np.uint32(0)
        for channel in range(x.shape[1]):
            top, bottom = max(top, signed[channel]), max(bottom, unsigned[channel])
        step_up = np.int32(top).view(np.float32) / np.float32(TOP_LEVEL - ZERO_POINT)
        step_down = np.uint32(bottom).view(np.float32) / np.float32(1 - ZERO_POINT)
        step = _rounded_like(max(step_up, step_down, np.float32(LEAST_STEP)), x)
        scale = _rounded_like(np.float32(1) / step, x)

        steps[token, 0] = np.float32(1) / scale
        for channel in range(x.shape[1]):
            levels[token, channel] = np.int32(np.rint(_rounded_like(smoothed[channel] * scale, x))) + ZERO_POINT
