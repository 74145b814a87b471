"""Cutting a map into patches."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

PatchPadding = Literal["corner", "same"]


def is_traced() -> bool:
    """Whether a graph is being recorded, which must not branch on sizes."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def pad_to_patches(image: Tensor, patch: tuple[int, int], mode: PatchPadding = "corner") -> Tensor:
    """Pad (B, C, H, W) with zeros to whole patches, at the bottom and right or on all sides."""
    height, width = image.shape[-2:]
    rows = (height + patch[0] - 1) // patch[0] * patch[0] - height
    columns = (width + patch[1] - 1) // patch[1] * patch[1] - width
    if not is_traced() and rows == columns == 0:
        return image
    top, left = (rows // 2, columns // 2) if mode == "same" else (0, 0)
    return F.pad(image, (left, columns - left, top, rows - top))


def split_patches(image: Tensor, patch: tuple[int, int]) -> Tensor:
    """(B, C, H, W) of whole patches to (B, rows, columns, C * area), in nn.Unfold's order."""
    batch, channels, height, width = image.shape
    grid = image.view(batch, channels, height // patch[0], patch[0], width // patch[1], patch[1])
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(3)


def merge_neighbours(x: Tensor, stride: int) -> Tensor:
    """(B, H, W, C) to the 2x2 neighbourhoods at `stride`, (B, H / stride, W / stride, 4 * C)."""
    if stride == 2 and not is_traced():
        return split_patches(pad_to_patches(x.permute(0, 3, 1, 2), (2, 2)), (2, 2))
    # Padding that does not depend on the size keeps a traced graph valid for every size.
    x = F.pad(x, (0, 0, 0, 1, 0, 1))
    ends = (slice(0, -1, stride), slice(1, None, stride))
    return torch.stack([x[:, rows, columns] for rows in ends for columns in ends], -1).flatten(3)
