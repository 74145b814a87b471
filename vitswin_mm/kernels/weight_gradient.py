"""The gradients of a Linear's weight and bias: a small result summed over very many rows."""

import functools

import torch
import triton.language as tl
from torch import Tensor

from .launch import Kernel, cdiv, multiprocessors
from .linear import Tiles
from .sums import sum_rows


@functools.cache
def _has_out_dtype(device: torch.device) -> bool:
    """From torch 2.8 on, cuBLAS can hand over its fp32 accumulator, which saves a cast."""
    return device.type == "cuda" and "dtype" in torch.ops.aten.mm.overloads()


@Kernel
def _partial_gradients(
    out_grad, x, partials,
    rows: tl.int32,
    outputs, inputs, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """A program sums one tile of the weight's gradient over its share of the rows."""
    input_blocks = tl.cdiv(inputs, INPUTS)
    input_block = tl.program_id(0) % input_blocks
    output = tl.program_id(0) // input_blocks * OUTPUTS + tl.arange(0, OUTPUTS)
    column = input_block * INPUTS + tl.arange(0, INPUTS)[None, :]
    has_output, has_column = output[:, None] < outputs, column < inputs
    row = tl.arange(0, ROWS)
    weight_grad = tl.zeros((OUTPUTS, INPUTS), tl.float32)
    bias_grads = tl.zeros((OUTPUTS, 16), tl.float32)
    for first in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        has_row, start = row < rows - first, tl.cast(first, tl.int64)
        left = tl.load(
            out_grad + start * outputs + (row[None, :] * outputs + output[:, None]),
            has_row[None, :] & has_output,
            other=0.0,
        )
        right = tl.load(
            x + start * inputs + (row[:, None] * inputs + column),
            has_row[:, None] & has_column,
            other=0.0,
        )
        weight_grad = tl.dot(left, right, weight_grad)
        # The bias gradient is a product with ones, on the idle tensor cores. They come from the
        # mask because Triton 3.0 cannot compile a constant operand for sm_90.
        ones = tl.broadcast_to(has_row[:, None], (ROWS, 16)).to(tl.float32).to(left.dtype)
        bias_grads = tl.dot(left, ones, bias_grads)
    partials += tl.program_id(1).to(tl.int64) * outputs * (inputs + 1)
    tl.store(partials + output[:, None] * inputs + column, weight_grad, has_output & has_column)
    if input_block == 0:
        tl.store(partials + outputs * inputs + output, tl.sum(bias_grads, 1) / 16, output < outputs)


def schedule(outputs: int, inputs: int, item_size: int) -> tuple[Tiles, int] | None:
    """The tiles and programs for each multiprocessor, or None to leave it to cuBLAS."""
    if item_size != 2 or min(outputs, inputs) > 384:
        return None
    return Tiles(128, 128, 64, 4, 3), 2


def needs_sums(weight: Tensor) -> bool:
    """Whether the bias's gradient would take a pass of its own over the output's gradient."""
    return schedule(weight.shape[0], weight.shape[1], weight.element_size()) is None


def linear_gradients(
    out_grad: Tensor, x: Tensor, has_bias: bool, sums: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """For y = x @ weight.T + bias. Autograd casts them to the parameters' dtypes.

    `sums` has the same column sums as `out_grad`, in fewer rows.
    """
    outputs, inputs = out_grad.shape[-1], x.shape[-1]
    rows = x.numel() // inputs
    plan = schedule(outputs, inputs, x.element_size())
    if plan is None:
        left, right = out_grad.reshape(rows, outputs), x.reshape(rows, inputs)
        if x.element_size() == 2 and _has_out_dtype(x.device):
            weight_grad = torch.mm(left.t(), right, out_dtype=torch.float32)
        else:
            # With out=, a backward pass that runs under autocast still multiplies in fp32.
            weight_grad = torch.mm(left.t(), right, out=x.new_empty((outputs, inputs)))
        return weight_grad, sum_rows(left if sums is None else sums) if has_bias else None

    tiles, resident = plan
    blocks = cdiv(outputs, tiles.rows) * cdiv(inputs, tiles.columns)
    shares = max(min(multiprocessors(x.device) * resident // blocks, rows // (4 * tiles.depth)), 1)
    partials = x.new_empty((shares, outputs * (inputs + 1)), dtype=torch.float32)
    settings = (outputs, inputs, *tiles[:3])
    pointers = (out_grad, x, partials)
    _partial_gradients((blocks, shares), pointers, (rows,), settings, tiles.warps, tiles.stages)
    weight_grad, bias_grad = sum_rows(partials).split_with_sizes((outputs * inputs, outputs))
    return weight_grad.view(outputs, inputs), bias_grad if has_bias else None
