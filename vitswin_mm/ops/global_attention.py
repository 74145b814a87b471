"""Attention between all tokens, and the rotary positions that it can apply."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

Rotation = tuple[Tensor, Tensor]  # cosines and signed sines, each (tokens, 1, head size)


def global_attention(
    qkv: Tensor, heads: int, dropout: float = 0.0, rotation: Rotation | None = None
) -> Tensor:
    """(B, ..., 3 * C) to (B, ..., C)."""
    # The parts stay views of qkv, and the backward pass of `unbind` is one stack in its layout.
    query, key, value = qkv.flatten(1, -2).unflatten(-1, (3, heads, -1)).unbind(2)
    if rotation is not None:
        query, key = _rotate(query, rotation), _rotate(key, rotation)
    attended = F.scaled_dot_product_attention(
        query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), dropout_p=dropout
    )
    return attended.transpose(1, 2).flatten(2).unflatten(1, qkv.shape[1:-1])


def grid_rotation(patches: Tensor, num_prefix: int, head_size: int, base: float) -> Rotation:
    """DINOv3's rotation for (B, H, W, C) patches, after `num_prefix` tokens that it leaves alone.

    Each axis runs from -1 to 1 across the map, and has wavelengths from 1 up to `base`.
    """
    dtype = torch.promote_types(patches.dtype, torch.float32)

    def steps(count: int) -> Tensor:
        return torch.arange(count, device=patches.device).to(dtype)

    height, width = patches.shape[1:3]
    y, x = (2 * steps(height) + 1) / height - 1, (2 * steps(width) + 1) / width - 1
    centres = torch.stack(torch.meshgrid(y, x, indexing="ij"), -1).flatten(0, 1)
    frequencies = 2 * math.pi * base ** (steps(head_size // 4) * (-4 / head_size))
    angles = F.pad((centres[..., None] * frequencies).flatten(1), (0, 0, num_prefix, 0))[:, None]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def _rotate(x: Tensor, rotation: Rotation) -> Tensor:
    """Channel i of each head pairs with channel i + head size / 2."""
    cos, sin = rotation
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin).to(x.dtype)
