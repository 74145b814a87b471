"""LayerNorm on the fused kernel."""

from typing import Any

from torch import Tensor, nn

from ..ops.backend import Backend, can_bypass
from ..ops.layer_norm import layer_norm


class LayerNorm(nn.LayerNorm):
    """A subclass, because optimizer constructors find norms by `isinstance`."""

    def __init__(self, channels: int, backend: Backend = "auto", **options: Any) -> None:
        super().__init__(channels, **options)
        self.backend = backend

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps, backend=self.backend)


# Lets the operators in ops.branch, which cannot import this class, fold it into a product.
LayerNorm.forward.is_layer_norm = True  # type: ignore[attr-defined]


def to_feature_map(x: Tensor, norm: nn.Module | None = None, channels_last: bool = False) -> Tensor:
    """(B, H, W, C) tokens to a normalised (B, C, H, W) map, contiguous or channels-last."""
    if not channels_last and isinstance(norm, LayerNorm) and can_bypass(norm, LayerNorm):
        return layer_norm(x, norm.weight, norm.bias, norm.eps, True, norm.backend)
    x = x if norm is None else norm(x)
    return x.contiguous().permute(0, 3, 1, 2) if channels_last else x.movedim(-1, 1).contiguous()
