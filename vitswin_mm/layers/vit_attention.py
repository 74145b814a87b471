"""ViT's attention: over all tokens, or over a map in ViTDet's manner."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops.decomposed_attention import decomposed_attention
from ..ops.global_attention import global_attention
from ..ops.patches import is_traced
from ..ops.windows import join_windows, split_windows
from .attention import Attention


class GlobalAttention(Attention):
    """Takes tokens (B, ..., C), and optionally a rotation as its context."""

    def attend(self, qkv: Tensor, dropout: float, *context: Any) -> Tensor:
        return global_attention(qkv, self.num_heads, dropout, *context)


class GridAttention(Attention):
    """Takes a map (B, H, W, C), and attends within windows unless `window_size` is 0.

    `rel_pos_grid` is the grid for which the decomposed relative positions are stored.
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        window_size: int,
        rel_pos_grid: tuple[int, int] | None,
        **options: Any,
    ) -> None:
        super().__init__(channels, num_heads, **options)
        self.window_size = window_size
        head_size = channels // num_heads
        self.scale = head_size**-0.5
        self.rel_pos_h = self.rel_pos_w = None
        if rel_pos_grid is not None:
            self.rel_pos_h = nn.Parameter(torch.zeros(2 * rel_pos_grid[0] - 1, head_size))
            self.rel_pos_w = nn.Parameter(torch.zeros(2 * rel_pos_grid[1] - 1, head_size))

    def attend(self, qkv: Tensor, dropout: float, *context: Any) -> Tensor:
        if not self.window_size:
            return self._attend_within(qkv, dropout)
        windows = split_windows(qkv, self.padding_qkv(qkv), self.window_size)
        return join_windows(self._attend_within(windows, dropout), *qkv.shape[:3])

    def _attend_within(self, qkv: Tensor, dropout: float) -> Tensor:
        if self.rel_pos_h is None or self.rel_pos_w is None:
            return global_attention(qkv, self.num_heads, dropout)
        rel_h = self._pairwise(self.rel_pos_h, qkv.shape[1])
        rel_w = self._pairwise(self.rel_pos_w, qkv.shape[2])
        return decomposed_attention(qkv, rel_h, rel_w, self.num_heads, self.scale, dropout)

    def _pairwise(self, table: Tensor, size: int) -> Tensor:
        """A row for each offset to (size, size, D), stretched linearly to offsets of that size."""
        if not self.window_size and (is_traced() or table.shape[0] != 2 * size - 1):
            # As a product, because interpolation has no deterministic backward pass on CUDA.
            identity = torch.eye(table.shape[0], device=table.device, dtype=table.dtype)
            table = F.interpolate(identity[None], 2 * size - 1, mode="linear")[0].T @ table
        if not is_traced():  # the same, with one kernel for its backward pass instead of a sort
            return table.unfold(0, size, 1).flip(2).transpose(1, 2)
        steps = torch.arange(size, device=table.device)
        return F.embedding(steps[:, None] - steps + (size - 1), table)
