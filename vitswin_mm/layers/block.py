"""The transformer block that Swin and ViT share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..ops.branch import Residual
from .attention import Attention
from .mlp import Mlp


class LayerScale(nn.Module):
    """Holds the per-channel scale of a branch; the branch's last kernel applies it."""

    def __init__(self, channels: int, init_value: float) -> None:
        super().__init__()
        self.init_value = init_value
        self.gamma = nn.Parameter(torch.full((channels,), init_value))


class Block(nn.Module):
    """Attention, then an MLP, on tokens (B, ..., C). `context` goes to the attention."""

    def __init__(
        self,
        channels: int,
        attn: Attention,
        mlp: Mlp,
        make_norm: Callable[[int], nn.Module],
        drop_path_rate: float = 0.0,
        layer_scale: float | None = None,
        post_norm: bool = False,
        with_cp: bool = False,
        drops_attention: bool = True,
    ) -> None:
        super().__init__()
        # Optimizer state resumes by position, so this order is stock's.
        self.norm1 = make_norm(channels)
        self.attn = attn
        self.ls1 = None if layer_scale is None else LayerScale(channels, layer_scale)
        self.norm2 = make_norm(channels)
        self.mlp = mlp
        self.ls2 = None if layer_scale is None else LayerScale(channels, layer_scale)
        self.drop_path_rate = drop_path_rate
        self.post_norm = post_norm
        self.with_cp = with_cp
        self.drops_attention = drops_attention  # mmseg's ViT drops only the MLP

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            # The reentrant kind fails under DDP with two forwards or unused parameters.
            return checkpoint(self._branches, x, *context, use_reentrant=False)
        return self._branches(x, *context)

    def _branches(self, x: Tensor, *context: Any) -> Tensor:
        x = self.attn(x, self._residual(x, self.norm1, self.ls1, self.drops_attention), *context)
        return self.mlp(x, self._residual(x, self.norm2, self.ls2))

    def _residual(
        self, x: Tensor, norm: nn.Module, scale: LayerScale | None, drops: bool = True
    ) -> Residual:
        drops = drops and self.training and self.drop_path_rate > 0
        return Residual(
            pre_norm=None if self.post_norm else norm,
            post_norm=norm if self.post_norm else None,
            gamma=None if scale is None else scale.gamma,
            drop_rate=self.drop_path_rate,
            noise=torch.rand(x.shape[0], device=x.device) if drops else None,
        )
