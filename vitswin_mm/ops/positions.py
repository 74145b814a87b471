"""Resampling learned position embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .patches import is_traced


def resample_positions(
    embedding: Tensor,
    grid: tuple[int, int],
    size: tuple[int, int],
    mode: str = "bicubic",
    antialias: bool = False,
) -> Tensor:
    """(1, rows * columns, C) on `grid` to (1, height, width, C) on `size`."""
    embedding = embedding.unflatten(1, grid)
    if not is_traced() and tuple(grid) == tuple(size):
        return embedding
    if is_traced() or not embedding.requires_grad:
        planes = F.interpolate(embedding.permute(0, 3, 1, 2), size, mode=mode, antialias=antialias)
        return planes.permute(0, 2, 3, 1)

    # As two products, because interpolation's backward pass on CUDA is not deterministic.
    def axis_weights(old: int, new: int) -> Tensor:
        dtype = torch.promote_types(embedding.dtype, torch.float32)
        identity = torch.eye(old, dtype=dtype, device=embedding.device)[None, None]
        return F.interpolate(identity, (new, old), mode=mode, antialias=antialias)[0, 0]

    down, across = map(axis_weights, grid, size)
    with torch.autocast(embedding.device.type, enabled=False):
        rows = (down @ embedding.flatten(2).to(down.dtype)).unflatten(2, (grid[1], -1))
        return (across @ rows).to(embedding.dtype)
