"""Multi-scale deformable attention, as in Deformable DETR, DINO and Mask2Former."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import Backend, use_fusion


def deformable_attention(
    value: Tensor,
    level_shapes: Tensor,
    locations: Tensor,
    weights: Tensor,
    backend: Backend = "auto",
) -> Tensor:
    """Sum bilinear samples of several feature maps, which are zero outside their borders.

    Args:
        value: (batch, pixels of all levels, heads, head size), each level in row-major order.
        level_shapes: (levels, 2), each level's height and width.
        locations: (batch, queries, heads, levels, points, 2), x and y from 0 to 1 across the map.
        weights: (batch, queries, heads, levels, points).

    Returns:
        (batch, queries, heads * head size), computed in at least fp32, in the dtype of ``value``.
    """
    # The kernel sums the gradient of `value` with atomics, in no fixed order.
    if (
        use_fusion(backend, locations, value.dtype)
        and not torch.are_deterministic_algorithms_enabled()
    ):
        from ..kernels.deformable_attention import FusedDeformableAttention

        return FusedDeformableAttention.apply(value, level_shapes, locations, weights)
    batch, _, heads, head_size = value.shape
    dtype = value.dtype
    if dtype.itemsize < 4:
        value = value.float()
    shapes = level_shapes.tolist()
    # Heads join the batch, since each samples its own places.
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], dim=-1)
    grids = (2 * locations.to(value.dtype) - 1).transpose(1, 2).flatten(0, 1)
    weights = weights.to(value.dtype).transpose(1, 2).flatten(0, 1)

    output = value.new_zeros(batch * heads, head_size, locations.shape[1])
    for level, shape in enumerate(shapes):
        samples = F.grid_sample(
            maps[level].unflatten(-1, shape), grids[:, :, level], align_corners=False
        )
        output = output + (samples * weights[:, None, :, level]).sum(-1)
    return output.unflatten(0, (batch, heads)).flatten(1, 2).transpose(1, 2).contiguous().to(dtype)
