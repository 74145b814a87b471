"""SwinV2's attention: scaled cosine similarity, with a bias computed from the offsets."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops.window_attention import window_attention
from .attention import Attention

INITIAL_LOGIT_SCALE = math.log(10.0)
MAX_LOGIT_SCALE = math.log(100.0)


class CosineWindowAttention(Attention):
    """Offsets are measured in units of `pretrained_window_size`, so weights suit any window."""

    def __init__(
        self,
        channels: int,
        num_heads: int,
        window_size: int,
        shift: int,
        pretrained_window_size: int = 0,
        qkv_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(channels, num_heads, qkv_bias=False, **options)
        self.window_size = window_size
        self.shift = shift
        self.pretrained_window_size = pretrained_window_size or window_size
        self.logit_scale = nn.Parameter(torch.full((num_heads, 1, 1), INITIAL_LOGIT_SCALE))
        # Keys have no bias in SwinV2.
        self.q_bias = nn.Parameter(torch.zeros(channels)) if qkv_bias else None
        self.v_bias = nn.Parameter(torch.zeros(channels)) if qkv_bias else None
        self.cpb_mlp = nn.Sequential(
            nn.Linear(2, 512), nn.ReLU(), nn.Linear(512, num_heads, bias=False)
        )

    def attend(self, qkv: Tensor, dropout: float, *context: Any) -> Tensor:
        return window_attention(
            self._normalise(qkv),
            self._normalise(self.padding_qkv(qkv)),
            self._bias_table(),
            self.window_size,
            self.shift,
            1.0,
            dropout,
            self.backend,
        )

    def _normalise(self, qkv: Tensor) -> Tensor:
        """Add the biases, and scale queries and keys so that their product is the logit."""
        query, key, value = qkv.chunk(3, -1)
        if self.q_bias is not None and self.v_bias is not None:
            query, value = query + self.q_bias, value + self.v_bias
        scale = self.logit_scale.clamp(max=MAX_LOGIT_SCALE).exp()[:, 0]
        parts = (self._unit(query) * scale).flatten(-2), self._unit(key).flatten(-2), value
        return torch.cat([part.to(qkv.dtype) for part in parts], -1)

    def _unit(self, x: Tensor) -> Tensor:
        # In fp16 the epsilon is zero, and the zero key of a padded token would become NaN.
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return F.normalize(wide.unflatten(-1, (self.num_heads, -1)), dim=-1)

    def _bias_table(self) -> Tensor:
        reach, like = self.window_size - 1, self.logit_scale
        offsets = torch.arange(-reach, reach + 1, device=like.device, dtype=like.dtype)
        offsets = offsets * (8 / max(self.pretrained_window_size - 1, 1))
        offsets = offsets.sign() * torch.log2(offsets.abs() + 1) / 3
        grid = torch.stack(torch.meshgrid(offsets, offsets, indexing="ij"), -1)
        return 16 * self.cpb_mlp(grid.flatten(0, 1)).to(like.dtype).sigmoid()
