"""Changing the stride of images and maps, so that pixel (0, 0) keeps its corner."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .patches import is_traced, pad_to_patches


def fit_patches_to_stride(image: Tensor, patch: tuple[int, int], stride: int) -> Tensor:
    """Resize (B, C, H, W) so that each `stride` x `stride` cell becomes one patch."""
    image = pad_to_patches(image, (stride, stride))
    size = image.shape[2] // stride * patch[0], image.shape[3] // stride * patch[1]
    return F.interpolate(image, size, mode="bilinear")


def change_stride(x: Tensor, stride: int, target: int, image_size: tuple[int, int]) -> Tensor:
    """A map at `stride` to one of ceil(image_size / target). One stride divides the other."""
    if target == stride:
        return x
    if target > stride:
        factor = target // stride
        return F.avg_pool2d(repeat_edge(x, factor - 1), factor)
    size = x.shape[2] * (stride // target), x.shape[3] * (stride // target)
    height, width = ((side + target - 1) // target for side in image_size)
    x = F.interpolate(x, size, mode="bilinear")
    if is_traced():  # A slice would fix the graph to whether anything is cut off.
        rows, columns = torch.arange(height, device=x.device), torch.arange(width, device=x.device)
        return x.index_select(2, rows).index_select(3, columns)
    return x[:, :, :height, :width]


def repeat_edge(x: Tensor, count: int) -> Tensor:
    """Repeat the last row and column, so that pooling keeps a cell that is only partly there."""
    return F.pad(x, (0, count, 0, count), mode="replicate")
