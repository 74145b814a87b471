"""Summing rows: for bias gradients, and for the partial sums that other kernels leave."""

import torch
import triton.language as tl
from torch import Tensor

from .launch import Kernel, cdiv

SHARE_ROWS = 16384  # one program sums up to this many rows, and a second launch the shares


@Kernel
def _sum_rows(
    x, out,
    rows: tl.int32,
    columns, SHARE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row, share = tl.arange(0, ROWS)[:, None], tl.program_id(0)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(share * SHARE, tl.minimum(rows, (share + 1) * SHARE), ROWS):
        start = x + tl.cast(first, tl.int64) * columns
        mask = (row < rows - first) & (column[None, :] < columns)
        total += tl.load(start + (row * columns + column[None, :]), mask, other=0.0).to(tl.float32)
    tl.store(out + share.to(tl.int64) * columns + column, tl.sum(total, 0), column < columns)


def schedule(columns: int, item_size: int) -> tuple[int, int, int]:
    """Rows and columns of a tile, and warps. Narrow tiles make enough programs of few columns."""
    if columns > 8192:
        return 32, 128, 4
    return 1024, 32 // item_size, 8


def sum_rows(x: Tensor) -> Tensor:
    """(rows, columns) to (columns,) in fp32, in a repeatable order.

    torch's sum takes several times as long over a tall matrix, on the GPU and on the host.
    """
    rows, columns = x.shape
    shares = max(cdiv(rows, SHARE_ROWS), 1)
    out = x.new_empty(shares * columns, dtype=torch.float32)
    tile_rows, tile_columns, warps = schedule(columns, x.element_size())
    settings = (columns, SHARE_ROWS, tile_rows, tile_columns)
    _sum_rows((shares, cdiv(columns, tile_columns)), (x, out), (rows,), settings, warps)
    if shares == 1:
        return out
    # Not this kernel again, which a first large image would then have to compile.
    return out.view(shares, columns).sum(0)
