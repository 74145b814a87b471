"""Matrix products with what follows them fused in: bias, GELU, its gradient, the residual sum.

Narrow half-precision products are bound by memory, and the kernel does them itself. The others
go to cuBLAS, and the same kernel applies only the epilogue.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import Kernel, cdiv

PLAIN = tl.constexpr(0)  # out = z, the product plus the bias
GELU = tl.constexpr(1)  # out = gelu(z), side = z
GELU_GRAD = tl.constexpr(2)  # out = z * gelu'(other), side = gelu(other)
RESIDUAL = tl.constexpr(3)  # out = other + keep * gamma * z, side = z
RESIDUAL_GRAD = tl.constexpr(4)  # out = keep * gamma * z, side = column sums of keep * z * other


@triton.jit
def _gaussian(x):
    """The normal distribution function and density at x, from one exponential.

    Abramowitz and Stegun 26.2.17, within 7.5e-8. With libdevice's erf, GELU takes longer than
    its memory traffic.
    """
    density = 0.3989422804014327 * tl.exp2(-0.7213475204444817 * x * x)
    root = tl.rsqrt(1 + 0.2316419 * tl.abs(x))  # one instruction, unlike a division
    t = root * root
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    tail = density * t * (0.319381530 + t * (-0.356563782 + t * series))
    return tl.where(x < 0, tail, 1 - tail), density


@Kernel
def _product(
    a, weight, bias, other, other_weight, gamma, noise, out, side, out_sums,
    rows: tl.int32, sample_rows: tl.int32, drop_rate: tl.float32,
    columns, depth, EPILOGUE: tl.constexpr, TRANSPOSE: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """With `other_weight`, what the epilogue takes as `other` is other @ other_weight.T + bias.

    `out_sums` gets the column sums of each block of rows of `out`.
    """
    # Neighbouring programs share rows, so that `a` comes from memory once.
    column_blocks = tl.cdiv(columns, COLUMNS)
    row_block = tl.program_id(0) // column_blocks
    first_row = row_block.to(tl.int64) * ROWS
    row = tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % column_blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    has_row, has_column = row < rows - row_block * ROWS, column < columns
    start, offsets, mask = first_row * columns, row * columns + column, has_row & has_column

    if weight is None:
        z = tl.load(a + start + offsets, mask, other=0.0).to(tl.float32)
    else:
        z = tl.zeros((ROWS, COLUMNS), tl.float32)
        a += first_row * depth
        if other_weight is not None:
            operand = tl.zeros((ROWS, COLUMNS), tl.float32)
            other += first_row * depth
        for step in range(0, depth, DEPTH):
            inner = step + tl.arange(0, DEPTH)
            across, down = inner[None, :], inner[:, None]
            has_left, has_right = has_row & (across < depth), has_column & (down < depth)
            left = tl.load(a + row * depth + across, has_left, other=0.0)
            right_offsets = column * depth + down if TRANSPOSE else down * columns + column
            z = tl.dot(left, tl.load(weight + right_offsets, has_right, other=0.0), z)
            if other_weight is not None:
                left = tl.load(other + row * depth + across, has_left, other=0.0)
                right = tl.load(other_weight + column * depth + down, has_right, other=0.0)
                operand = tl.dot(left, right, operand)
    if bias is not None:
        offset = tl.load(bias + column, has_column, other=0.0).to(tl.float32)
        if other_weight is None:
            z += offset
        else:
            operand += offset
    if other is not None and other_weight is None:
        operand = tl.load(other + start + offsets, mask, other=0.0).to(tl.float32)

    if EPILOGUE == GELU_GRAD:
        below, density = _gaussian(operand)
        tl.store(side + start + offsets, (operand * below).to(side.dtype.element_ty), mask)
        z *= below + operand * density
    elif EPILOGUE != RESIDUAL_GRAD and side is not None:
        tl.store(side + start + offsets, z.to(side.dtype.element_ty), mask)
    if EPILOGUE == GELU:
        below, _ = _gaussian(z)
        z *= below
    if noise is not None:
        draw = tl.load(noise + (row_block * ROWS + row) // sample_rows, has_row, other=0.0)
        z *= tl.where(draw >= drop_rate, 1 / (1 - drop_rate), 0.0)
    if gamma is not None:
        if EPILOGUE == RESIDUAL_GRAD:
            sums = tl.sum(z * operand, 0)[None, :]
            tl.store(side + row_block.to(tl.int64) * columns + column, sums, has_column)
        z *= tl.load(gamma + column, has_column, other=0.0).to(tl.float32)
    if EPILOGUE == RESIDUAL:
        z += operand
    tl.store(out + start + offsets, z.to(out.dtype.element_ty), mask)
    if out_sums is not None:
        out_sums += row_block.to(tl.int64) * columns
        tl.store(out_sums + column, tl.sum(z, 0)[None, :], has_column)


class Tiles(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


EPILOGUE_TILES = Tiles(32, 128, 16, 4, 1)
PAIR_TILES = Tiles(64, 64, 32, 4, 3)  # two accumulators


def schedule(epilogue: tl.constexpr, depth: int, has_bias: bool) -> Tiles | None:
    """The tiles for a half-precision product, or None where cuBLAS is faster on an H100."""
    if epilogue is RESIDUAL:
        return Tiles(64, 128, 64, 4, 3) if depth <= 768 else None
    if depth > 384 or (epilogue is PLAIN and not has_bias):
        return None
    if epilogue is GELU_GRAD:
        return Tiles(64, 64, 64, 4, 3)
    return Tiles(64, 128, 64, 4, 3) if depth > 128 else Tiles(128, 64, 32, 4, 4)


def new_block_sums(like: Tensor) -> Tensor:
    """Room for the column sums of each block of rows that an epilogue covers."""
    columns = like.shape[-1]
    blocks = cdiv(like.numel() // columns, EPILOGUE_TILES.rows)
    return like.new_empty((blocks, columns), dtype=torch.float32)


def product(
    a: Tensor,
    weight: Tensor | None,
    transpose: bool,
    epilogue: tl.constexpr = PLAIN,
    *,
    dtype: torch.dtype | None = None,
    bias: Tensor | None = None,
    other: Tensor | None = None,
    other_weight: Tensor | None = None,
    gamma: Tensor | None = None,
    noise: Tensor | None = None,
    drop_rate: float = 0.0,
    side: Tensor | None = None,
    out_sums: Tensor | None = None,
) -> Tensor:
    """The epilogue of a @ weight, or of a @ weight.T, or with no weight of `a` (B, ..., K)."""
    depth, mode, dtype = a.shape[-1], epilogue.value, dtype or a.dtype
    rows = a.numel() // depth
    columns = depth if weight is None else weight.shape[not transpose]
    out = a.new_empty((*a.shape[:-1], columns), dtype=dtype)
    tiles = None
    if other_weight is not None:
        tiles = PAIR_TILES
    elif weight is not None and a.element_size() == 2 and out_sums is None:
        tiles = schedule(epilogue, depth, bias is not None)
    if weight is not None and tiles is None:
        left, right = a.reshape(rows, depth), weight.t() if transpose else weight
        # cuBLAS writes z where it is to stay, so that the kernel has less to store.
        is_kept = side is not None and epilogue is not GELU_GRAD
        if side is not None and is_kept:
            a, side = side, None
        else:
            a = out if dtype == a.dtype else a.new_empty(out.shape)
        if bias is not None and (is_kept or epilogue is PLAIN):
            torch.addmm(bias.to(a.dtype), left, right, out=a.view(rows, columns))
            bias = None
        else:
            torch.mm(left, right, out=a.view(rows, columns))
        if epilogue is PLAIN:
            return a
        weight, transpose = None, False
    tiles = tiles or EPILOGUE_TILES
    _product(
        (cdiv(rows, tiles.rows) * cdiv(columns, tiles.columns), 1),
        (a, weight, bias, other, other_weight, gamma, noise, out, side, out_sums),
        (rows, rows // a.shape[0], float(drop_rate)),
        (columns, depth, mode, transpose, *tiles[:3]),
        tiles.warps,
        tiles.stages,
    )
    return out
