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
    down, across = (height + window - 1) // window, (width + window - 1) // window
    image = torch.arange(batch, device=qkv.device)

    # Each token's slot among the windows' tokens; the slots that are left over are padding.
    y = _rolled(height, down * window, shift, qkv.device)[:, None]
    x = _rolled(width, across * window, shift, qkv.device)
    home = (image[:, None, None] * down + y // window) * across + x // window
    slot = home * tokens + y % window * window + x % window
    padding = padding_qkv.to(qkv.dtype).expand(batch * down * across * tokens, channels)
    windows = padding.index_put((slot,), qkv).view(-1, tokens, 3, heads, channels // (3 * heads))
    query, key, value = (part.transpose(1, 2) for part in windows.unbind(2))

    scores = (query * scale) @ key.transpose(-1, -2)
    bias = bias_table[relative_position_index(window, qkv.device)].permute(2, 0, 1)
    scores = scores + bias.contiguous()
    if shift:
        kinds = _window_kinds(down, across, qkv.device).repeat(batch)
        scores += _shift_masks(window, shift, scores)[kinds]
    attended = F.dropout(scores.softmax(-1), dropout).to(value.dtype) @ value
    return F.embedding(slot, attended.transpose(1, 2).reshape(-1, channels // 3))


def _rolled(size: int, padded: int, shift: int, device: torch.device) -> Tensor:
    """Where each position of an axis lies after padding and the cyclic shift."""
    position = torch.arange(size, device=device) - shift
    return position + (position < 0).long() * padded


def _window_kinds(down: int, across: int, device: torch.device) -> Tensor:
    """For each window of an image: 2 if it wraps around in y, plus 1 if it does in x."""
    y_wraps, x_wraps = ((torch.arange(n, device=device) == n - 1).long() for n in (down, across))
    return (2 * y_wraps[:, None] + x_wraps).flatten()


def _shift_masks(window: int, shift: int, like: Tensor) -> Tensor:
    """(4, 1, T, T): the mask for each kind of window."""
    token = torch.arange(window * window, device=like.device)
    past_seam = (line >= window - shift for line in (token // window, token % window))
    in_y, in_x = (past[:, None] != past for past in past_seam)
    apart = torch.stack([torch.zeros_like(in_x), in_x, in_y, in_x | in_y])
    return apart[:, None].to(like.dtype) * SHIFT_MASK
