"""Multi-scale deformable attention: the samples are summed as they are read, and never stored."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from .launch import Kernel, cdiv, next_power_of_2


@Kernel
def _sample(
    value, level_shapes, locations, weights, out, value_grad, location_grads, weight_grads,
    rows: tl.int32, queries: tl.int32, pixels: tl.int32, heads: tl.int32,
    levels: tl.int32, points: tl.int32,
    HEAD_SIZE: tl.constexpr, HEAD_TILE: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """A row is one head of one query. With `value_grad`, `out` is the output's gradient."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.arange(0, HEAD_TILE)[None, :]
    has_row = row < rows
    mask = has_row & (channel < HEAD_SIZE)
    level_start = row // (queries * heads) * pixels
    head = row % heads
    if value_grad is None:
        total = tl.zeros((ROWS, HEAD_TILE), tl.float32)
    else:
        out_grad = tl.load(out + row * HEAD_SIZE + channel, mask, other=0.0).to(tl.float32)

    for level in range(levels):
        height = tl.load(level_shapes + 2 * level).to(tl.int32)
        width = tl.load(level_shapes + 2 * level + 1).to(tl.int32)
        for point in range(points):
            sample = (row * levels + level) * points + point
            weight = tl.load(weights + sample, has_row, other=0.0).to(tl.float32)
            x = tl.load(locations + 2 * sample, has_row, other=0.0).to(tl.float32) * width - 0.5
            y = (
                tl.load(locations + 2 * sample + 1, has_row, other=0.0).to(tl.float32) * height
                - 0.5
            )
            left, top = tl.floor(x), tl.floor(y)
            weight_grad = tl.zeros((ROWS, HEAD_TILE), tl.float32)
            x_grad = tl.zeros((ROWS, HEAD_TILE), tl.float32)
            y_grad = tl.zeros((ROWS, HEAD_TILE), tl.float32)
            for corner in tl.static_range(4):
                column, line = left + corner % 2, top + corner // 2
                x_share, y_share = 1 - tl.abs(x - column), 1 - tl.abs(y - line)
                inside = mask & (column >= 0) & (column < width) & (line >= 0) & (line < height)
                pixel = level_start + line.to(tl.int32) * width + column.to(tl.int32)
                offsets = (pixel * heads + head) * HEAD_SIZE + channel
                read = tl.load(value + offsets, inside, other=0.0).to(tl.float32)
                if value_grad is None:
                    total += read * (x_share * y_share * weight)
                else:
                    share = out_grad * (x_share * y_share * weight)
                    tl.atomic_add(value_grad + offsets, share, inside, sem="relaxed")
                    weight_grad += read * (x_share * y_share)
                    x_grad += read * (y_share * (corner % 2 * 2 - 1))
                    y_grad += read * (x_share * (corner // 2 * 2 - 1))
            if value_grad is not None:
                tl.store(weight_grads + sample, tl.sum(weight_grad * out_grad, 1)[:, None], has_row)
                x_total = tl.sum(x_grad * out_grad, 1)[:, None] * weight * width
                y_total = tl.sum(y_grad * out_grad, 1)[:, None] * weight * height
                tl.store(location_grads + 2 * sample, x_total, has_row)
                tl.store(location_grads + 2 * sample + 1, y_total, has_row)
        level_start += height * width

    if value_grad is None:
        tl.store(out + row * HEAD_SIZE + channel, total.to(out.dtype.element_ty), mask)


def _launch(inputs: tuple[Tensor, ...], *results: Tensor | None) -> None:
    batch, pixels, heads, head_size = inputs[0].shape
    _, queries, _, levels, points = inputs[3].shape
    rows, head_tile = batch * queries * heads, next_power_of_2(head_size)
    block = max(512 // head_tile, 1)
    sizes = (rows, queries, pixels, heads, levels, points)
    _sample((cdiv(rows, block), 1), (*inputs, *results), sizes, (head_size, head_tile, block))


class FusedDeformableAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        value, _, locations, _ = inputs
        out = value.new_empty((*locations.shape[:2], value.shape[2] * value.shape[3]))
        _launch(inputs, out, None, None, None)
        ctx.save_for_backward(*inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, out_grad: Tensor) -> tuple:
        value, _, locations, weights = inputs = ctx.saved_tensors
        value_grad = value.new_zeros(value.shape, dtype=torch.float32)
        grads = locations.new_empty(locations.shape), weights.new_empty(weights.shape)
        _launch(inputs, out_grad, value_grad, *grads)
        return value_grad, None, *grads
