"""Shifted-window attention on a map in image order."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import Backend, allows_tf32, use_kernel

MAX_WINDOW = 16
MAX_HEAD_SIZE = 64
SHIFT_MASK = -100.0  # what Swin adds between tokens that the cyclic shift brought together


def window_attention(
    qkv: Tensor,
    padding_qkv: Tensor,
    bias_table: Tensor,
    window: int,
    shift: int,
    scale: float,
    dropout: float = 0.0,
    backend: Backend = "auto",
) -> Tensor:
    """Pad, shift and partition a map, attend within each window, and undo all three.

    Args:
        qkv: (B, H, W, 3 * C), each token's query, key and value, split by head.
        padding_qkv: (3 * C,), the same for the tokens that pad the map to whole windows.
        bias_table: ((2 * window - 1) ** 2, heads), the bias for each relative position.

    Returns:
        (B, H, W, C).
    """
    head_size = qkv.shape[-1] // (3 * bias_table.shape[1])
    if use_kernel(backend, qkv, qkv.dtype, _kernel_limit(window, head_size, dropout)):
        from ..kernels.window_attention import fused_window_attention

        tf32 = qkv.dtype != torch.float32 or allows_tf32()
        return fused_window_attention(qkv, padding_qkv, bias_table, window, shift, scale, tf32)
    return plain_window_attention(qkv, padding_qkv, bias_table, window, shift, scale, dropout)


def _kernel_limit(window: int, head_size: int, dropout: float) -> str | None:
    if window > MAX_WINDOW:
        return f"the attention kernel takes windows up to {MAX_WINDOW}, not {window}"
    if head_size > MAX_HEAD_SIZE:
        return f"the attention kernel takes head sizes up to {MAX_HEAD_SIZE}, not {head_size}"
    return "the attention kernel has no dropout (attn_drop_rate)" if dropout else None


def relative_position_index(window: int, device: torch.device | None = None) -> Tensor:
    """(T, T): the row of the bias table for each query and key of a window."""
    steps = torch.arange(window, device=device)
    code = (steps[:, None] * (2 * window - 1) + steps).flatten()
    return code[:, None] - code + 2 * window * (window - 1)


def plain_window_attention(
    qkv: Tensor,
    padding_qkv: Tensor,
    bias_table: Tensor,
    window: int,
    shift: int,
    scale: float,
    dropout: float = 0.0,
) -> Tensor:
    """`window_attention` in plain PyTorch, with no branch on the size of the map."""
    batch, height, width, channels = qkv.shape
    heads, tokens = bias_table.shape[1], window * window
    y, y_wrapped, y_slot = _shifted_axis(height, window, shift, qkv.device)
    x, x_wrapped, x_slot = _shifted_axis(width, window, shift, qkv.device)

    # Every padded position reads one extra token, placed after the image.
    source = torch.where((y < height)[:, None] & (x < width), y[:, None] * width + x, -1)
    padding = padding_qkv.to(qkv.dtype).expand(batch, 1, channels)
    windows = torch.cat([qkv.flatten(1, 2), padding], 1)[:, _partition(source, window)]
    query, key, value = windows.unflatten(-1, (3, heads, -1)).permute(3, 0, 1, 4, 2, 5).unbind()

    bias = bias_table[relative_position_index(window, qkv.device)].permute(2, 0, 1)
    scores = (query * scale) @ key.transpose(-1, -2) + bias
    if shift:
        region = _partition(2 * y_wrapped[:, None] + x_wrapped, window)[:, None]
        scores = scores + (region[..., None] != region[..., None, :]).to(scores.dtype) * SHIFT_MASK
    attended = F.dropout(scores.softmax(-1), dropout).to(value.dtype) @ value

    columns = x.shape[0] // window
    row_start = y_slot // window * columns * tokens + y_slot % window * window
    target = row_start[:, None] + x_slot // window * tokens + x_slot % window
    return attended.transpose(2, 3).flatten(3).flatten(1, 2)[:, target]


def _shifted_axis(
    size: int, window: int, shift: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """For one padded, rolled axis: each slot's source, whether it wrapped, each source's slot."""
    padded = (size + window - 1) // window * window
    source = torch.arange(padded, device=device) + shift
    wrapped = (source >= padded).long()
    slot = torch.arange(size, device=device) - shift
    return source - wrapped * padded, wrapped, slot + (slot < 0).long() * padded


def _partition(grid: Tensor, window: int) -> Tensor:
    """(H, W) to (windows, T)."""
    return grid.unfold(0, window, window).unfold(1, window, window).flatten(2).flatten(0, 1)
