"""LayerNorm over the channels of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import Backend, use_fusion

MAX_CHANNELS = 8192  # a row has to fit in one program's registers


def layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    channels_first: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """Normalise (B, ..., C); `channels_first` returns it as a contiguous (B, C, ...)."""
    if fits_kernel(weight, bias) and use_fusion(backend, x, x.dtype):
        from ..kernels.layer_norm import FusedLayerNorm

        # Autocast on CUDA runs layer_norm in fp32.
        dtype = torch.float32 if torch.is_autocast_enabled(x.device.type) else x.dtype
        return FusedLayerNorm.apply(x, weight, bias, eps, dtype, channels_first)
    y = F.layer_norm(x, x.shape[-1:], weight, bias, eps)
    return y.movedim(-1, 1).contiguous() if channels_first else y


def fits_kernel(weight: Tensor | None, bias: Tensor | None) -> bool:
    return weight is not None and bias is not None and weight.shape[0] <= MAX_CHANNELS
