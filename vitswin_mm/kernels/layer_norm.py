"""LayerNorm: reads any precision, computes in fp32 and writes any precision, in one pass.

It can also write its output channels-first, or read its rows as the 2x2 neighbourhoods of a map.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from .launch import Kernel, cdiv, multiprocessors, next_power_of_2
from .sums import sum_rows


@triton.jit
def _tile(block, plane, channels, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """A block of rows of one image: its offsets channels-last and channels-first, and mask."""
    blocks_per_plane = tl.cdiv(plane, ROWS)
    image_start = (block // blocks_per_plane).to(tl.int64) * plane * channels
    row = (block % blocks_per_plane).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    return (
        image_start + row * channels + column,
        image_start + column.to(tl.int64) * plane + row,
        (row < plane) & (column < channels),
    )


@triton.jit
def _neighbours(block, plane, height, width, channels, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """(ROWS, COLUMNS / 4, 4): where a block of merged rows lies in the map, and what is inside."""
    across, down = tl.cdiv(width, 2), tl.cdiv(height, 2)
    row = block * ROWS + tl.arange(0, ROWS)[:, None, None]
    column, corner = tl.arange(0, COLUMNS // 4)[None, :, None], tl.arange(0, 4)[None, None, :]
    line = row // across
    image = line // down
    y, x = 2 * (line - image * down) + corner // 2, 2 * (row - line * across) + corner % 2
    offsets = ((image * height + y) * width + x).to(tl.int64) * channels + column
    return offsets, (row < plane) & (y < height) & (x < width) & (column < channels)


@triton.jit
def _standardise(x, mask, channels, eps):
    x = x.to(tl.float32)
    centred = tl.where(mask, x - (tl.sum(x, 1) / channels)[:, None], 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1) / channels + eps)[:, None]
    return centred * inverse_std, inverse_std


@triton.jit
def _load_channels(vector, channels, COLUMNS: tl.constexpr):
    column = tl.arange(0, COLUMNS)[None, :]
    return tl.load(vector + column, column < channels, other=0.0).to(tl.float32)


@Kernel
def _normalise(
    x, weight, bias, y,
    plane: tl.int32, height: tl.int32, width: tl.int32, eps: tl.float32,
    x_channels, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    CHANNELS_FIRST: tl.constexpr, MERGES: tl.constexpr,
):  # fmt: skip
    block, channels = tl.program_id(0), x_channels * (4 if MERGES else 1)
    offsets, transposed, mask = _tile(block, plane, channels, ROWS, COLUMNS)
    if MERGES:
        places, inside = _neighbours(block, plane, height, width, x_channels, ROWS, COLUMNS)
        source = tl.reshape(tl.load(x + places, inside, other=0.0), (ROWS, COLUMNS))
    else:
        source = tl.load(x + offsets, mask, other=0.0)
    standard, _ = _standardise(source, mask, channels, eps)
    result = standard * _load_channels(weight, channels, COLUMNS)
    result += _load_channels(bias, channels, COLUMNS)
    if CHANNELS_FIRST:
        offsets = transposed
    tl.store(y + offsets, result.to(y.dtype.element_ty), mask)


@Kernel
def _normalise_backward(
    x, weight, bias, y_grad, skip_grad, x_grad, y, partials,
    blocks: tl.int32, plane: tl.int32, height: tl.int32, width: tl.int32, eps: tl.float32,
    x_channels, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    CHANNELS_FIRST: tl.constexpr, MERGES: tl.constexpr,
):  # fmt: skip
    channels = x_channels * (4 if MERGES else 1)
    scale = _load_channels(weight, channels, COLUMNS)
    weight_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    bias_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        offsets, transposed, mask = _tile(block, plane, channels, ROWS, COLUMNS)
        if MERGES:
            places, inside = _neighbours(block, plane, height, width, x_channels, ROWS, COLUMNS)
            source = tl.reshape(tl.load(x + places, inside, other=0.0), (ROWS, COLUMNS))
        else:
            places, inside = offsets, mask
            source = tl.load(x + offsets, mask, other=0.0)
        if CHANNELS_FIRST:
            grad = tl.load(y_grad + transposed, mask, other=0.0).to(tl.float32)
        else:
            grad = tl.load(y_grad + offsets, mask, other=0.0).to(tl.float32)
        if skip_grad is not None:
            skipped = tl.load(skip_grad + places, inside, other=0.0)
        standard, inverse_std = _standardise(source, mask, channels, eps)
        weight_grad += grad * standard
        bias_grad += grad
        grad *= scale
        along = (tl.sum(grad * standard, 1) / channels)[:, None]
        result = (grad - standard * along - (tl.sum(grad, 1) / channels)[:, None]) * inverse_std
        if MERGES:
            result = tl.reshape(result, (ROWS, COLUMNS // 4, 4))
        if skip_grad is not None:
            result += skipped.to(tl.float32)
        tl.store(x_grad + places, result.to(x_grad.dtype.element_ty), inside)
        if y is not None:
            again = standard * scale + _load_channels(bias, channels, COLUMNS)
            tl.store(y + offsets, again.to(y.dtype.element_ty), mask)
    column = tl.arange(0, COLUMNS)
    partial = partials + tl.program_id(0) * 2 * channels + column
    tl.store(partial, tl.sum(weight_grad, 0), column < channels)
    tl.store(partial + channels, tl.sum(bias_grad, 0), column < channels)


def schedule(columns: int, channels_first: bool) -> tuple[int, int, int]:
    """Rows in a block, warps, and the backward pass's programs for each multiprocessor."""
    if channels_first:  # as many rows as registers allow, since rows lie side by side there
        return max(4096 // columns, 1), 8, 1
    rows = max(2048 // columns, 1)
    return rows, 4 if columns <= 2048 else 8, 4


class _Plan:
    """How the rows of `x` are cut into blocks. Channels-last, the batch is one plane."""

    def __init__(self, x: Tensor, eps: float, channels_first: bool, merges: bool) -> None:
        self.shape: tuple[int, ...] = x.shape
        height = width = 0
        if merges:
            batch, height, width, channels = x.shape
            self.shape = (batch, cdiv(height, 2), cdiv(width, 2), 4 * channels)
        columns = next_power_of_2(self.shape[-1])
        rows, self.warps, self.resident = schedule(columns, channels_first)
        images = x.shape[0] if channels_first else 1
        plane = math.prod(self.shape[:-1]) // images
        self.blocks = images * cdiv(plane, rows)
        self.sizes = (plane, height, width, float(eps))
        self.settings = (x.shape[-1], rows, columns, channels_first, merges)


def normalise(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    dtype: torch.dtype,
    channels_first: bool = False,
    merges: bool = False,
) -> Tensor:
    plan = _Plan(x, eps, channels_first, merges)
    shape = (x.shape[0], x.shape[-1], *x.shape[1:-1]) if channels_first else plan.shape
    y = x.new_empty(shape, dtype=dtype)
    _normalise((plan.blocks, 1), (x, weight, bias, y), plan.sizes, plan.settings, plan.warps)
    return y


def normalise_backward(
    y_grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    skip_grad: Tensor | None = None,
    y: Tensor | None = None,
    channels_first: bool = False,
    merges: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x (plus `skip_grad`), weight and bias. Recomputes the output into `y`."""
    plan = _Plan(x, eps, channels_first, merges)
    programs = min(plan.blocks, multiprocessors(x.device) * plan.resident)
    x_grad = x.new_empty(x.shape)
    partials = x.new_empty((programs, 2 * plan.shape[-1]), dtype=torch.float32)
    pointers = (x, weight, bias, y_grad, skip_grad, x_grad, y, partials)
    sizes = (plan.blocks, *plan.sizes)
    _normalise_backward((programs, 1), pointers, sizes, plan.settings, plan.warps)
    weight_grad, bias_grad = sum_rows(partials).chunk(2)
    return x_grad, weight_grad, bias_grad


class FusedLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        dtype: torch.dtype,
        channels_first: bool,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        ctx.eps, ctx.channels_first = eps, channels_first
        return normalise(x, weight, bias, eps, dtype, channels_first)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_grad: Tensor) -> tuple:
        x, weight, bias = ctx.saved_tensors
        grads = normalise_backward(y_grad, x, weight, bias, ctx.eps, None, None, ctx.channels_first)
        return *grads, None, None, None
