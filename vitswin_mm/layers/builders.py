"""Norms, activations and MLPs from `norm_cfg` and `act_cfg`. Only unusual ones need mmcv."""

from typing import Any

from torch import nn

from ..ops.backend import Backend
from .activations import QuickGELU, SwiGLU
from .mlp import Mlp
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


def build_mlp(
    channels: int,
    hidden_channels: int,
    act_cfg: dict[str, Any],
    drop_rate: float,
    backend: Backend,
    num_fcs: int = 2,
) -> Mlp:
    activation = build_activation(act_cfg)
    gated = isinstance(activation, SwiGLU)
    if num_fcs < 2 or (gated and num_fcs > 2):
        raise ValueError(f"num_fcs must be at least 2, and 2 for SwiGLU, not {num_fcs}")
    if num_fcs > 2:
        # Further Linear layers sit between fc1 and fc2, as `act.2`, `act.5` and so on.
        activation = nn.Sequential(activation)
        for _ in range(num_fcs - 2):
            linear = nn.Linear(hidden_channels, hidden_channels)
            activation.extend([nn.Dropout(drop_rate), linear, build_activation(act_cfg)])
    return Mlp(channels, hidden_channels, activation, drop_rate, gated=gated, backend=backend)
