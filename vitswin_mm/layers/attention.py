"""The attention branch of a block."""

from typing import Any

from torch import Tensor, nn

from ..ops.backend import Backend, can_bypass
from ..ops.branch import Residual, linear_residual, norm_linear


class Attention(nn.Module):
    """The projections around one compute call, which a subclass supplies as `attend`."""

    def __init__(
        self,
        channels: int,
        num_heads: int,
        qkv_bias: bool = True,
        attn_drop_rate: float = 0.0,
        proj_drop_rate: float = 0.0,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.qkv = nn.Linear(channels, 3 * channels, qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.num_heads = num_heads
        self.attn_drop_rate = attn_drop_rate
        self.proj_drop_rate = proj_drop_rate
        self.backend = backend

    def attend(self, qkv: Tensor, dropout: float, *context: Any) -> Tensor:
        """(B, ..., 3 * C) to (B, ..., C)."""
        raise NotImplementedError

    def forward(self, x: Tensor, residual: Residual, *context: Any) -> Tensor:
        qkv, x = norm_linear(x, residual.pre_norm, self.qkv, self.backend)
        attended = self.attend(qkv, self.attn_drop_rate if self.training else 0.0, *context)
        dropout = self.proj_drop_rate if self.training else 0.0
        return linear_residual(attended, self.proj, x, residual, dropout, self.backend)

    def padding_qkv(self, qkv: Tensor) -> Tensor:
        """(3 * C,): what `self.qkv` makes of a token that pads the normalised map."""
        if can_bypass(self.qkv, nn.Linear):
            return qkv.new_zeros(qkv.shape[-1]) if self.qkv.bias is None else self.qkv.bias
        return self.qkv(qkv.new_zeros(1, qkv.shape[-1] // 3))[0]
