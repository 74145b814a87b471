"""Norms and activations from `norm_cfg` and `act_cfg`. Only unusual ones need mmcv."""

from typing import Any

from torch import nn

from ..ops.backend import Backend
from .activations import QuickGELU, SwiGLU
from .norm import LayerNorm

ACTIVATIONS = {nn.GELU: nn.GELU, "GELU": nn.GELU, "QuickGELU": QuickGELU, "SwiGLU": SwiGLU}


def build_norm(cfg: dict[str, Any], channels: int, backend: Backend = "auto") -> nn.Module:
    options = dict(cfg)
    if options.pop("type", None) not in ("LN", nn.LayerNorm):
        from mmcv.cnn import build_norm_layer

        return build_norm_layer(cfg, channels)[1]
    trainable = options.pop("requires_grad", True)
    return LayerNorm(channels, backend=backend, **options).requires_grad_(trainable)


def build_activation(cfg: dict[str, Any]) -> nn.Module:
    options = dict(cfg)
    if (kind := options.pop("type", None)) in ACTIVATIONS:
        return ACTIVATIONS[kind](**options)
    from mmcv.cnn import build_activation_layer

    return build_activation_layer(cfg)
