"""Resampling learned position embeddings."""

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
    planes = F.interpolate(embedding.permute(0, 3, 1, 2), size, mode=mode, antialias=antialias)
    return planes.permute(0, 2, 3, 1)
