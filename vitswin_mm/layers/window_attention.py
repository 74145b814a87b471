"""Swin's attention: within windows, with a learned bias for each relative position."""

from typing import Any

import torch
from torch import Tensor, nn

from ..ops.window_attention import window_attention
from .attention import Attention


class WindowAttention(Attention):
    def __init__(
        self,
        channels: int,
        num_heads: int,
        window_size: int,
        shift: int,
        qk_scale: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(channels, num_heads, **options)
        self.window_size = window_size
        self.shift = shift
        self.scale = qk_scale or (channels // num_heads) ** -0.5
        self.relative_position_bias_table = nn.Parameter(
            torch.zeros((2 * window_size - 1) ** 2, num_heads)
        )

    def attend(self, qkv: Tensor, dropout: float, *context: Any) -> Tensor:
        return window_attention(
            qkv,
            self.padding_qkv(qkv),
            self.relative_position_bias_table,
            self.window_size,
            self.shift,
            self.scale,
            dropout,
            self.backend,
        )
