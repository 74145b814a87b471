"""Cutting a map into unshifted windows, and joining them again.

Windows are ordered by image, column and row. A traced graph gathers them by index, because
copies and views would fix it to one remainder of the size.
"""

import torch
from torch import Tensor

from .patches import is_traced


def split_windows(x: Tensor, padding: Tensor, window: int) -> Tensor:
    """(B, H, W, C) to (B * windows, window, window, C), filled up with the token `padding`."""
    batch, height, width, channels = x.shape
    rows, columns = (height + window - 1) // window, (width + window - 1) // window
    padding = padding.to(x.dtype)
    if is_traced():
        index = torch.arange(batch * columns * rows, device=x.device)[:, None, None]
        steps = torch.arange(window, device=x.device)
        # No remainders: ONNX export cannot take one by a size.
        strip = index // rows
        image = strip // columns
        y = (index - strip * rows) * window + steps[:, None]
        u = (strip - image * columns) * window + steps
        inside = (y < height) & (u < width)
        tokens = x[image, y * inside, u * inside]
        return torch.where(inside[..., None], tokens, padding)
    x = torch.cat([x, padding.expand(batch, height, columns * window - width, channels)], 2)
    # The second copy also reorders: a strip of one window's width is a run of whole windows.
    strips = x.unflatten(2, (columns, window)).transpose(1, 2)
    below = padding.expand(batch, columns, rows * window - height, window, channels)
    return torch.cat([strips, below], 2).reshape(batch * columns * rows, window, window, channels)


def join_windows(windows: Tensor, batch: int, height: int, width: int) -> Tensor:
    """The inverse of `split_windows`, without the padding."""
    _, window, _, channels = windows.shape
    rows, columns = (height + window - 1) // window, (width + window - 1) // window
    if is_traced():
        image, y, u = (torch.arange(n, device=windows.device) for n in (batch, height, width))
        index = (image[:, None, None] * columns + u // window) * rows + y[:, None] // window
        return windows[index, y[:, None] % window, u % window]
    strips = windows.reshape(batch, columns, rows * window, window, channels)
    return strips.transpose(1, 2).flatten(2, 3)[:, :height, :width].contiguous()
