"""Attention with a relative position bias that is a row term plus a column term."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .patches import is_traced

HEAD_ALIGNMENT = 8  # the fused forms of scaled_dot_product_attention need such head sizes


def decomposed_attention(
    qkv: Tensor,
    rel_h: Tensor,
    rel_w: Tensor,
    heads: int,
    scale: float,
    dropout: float = 0.0,
) -> Tensor:
    """Attend across a map, without a tokens-by-tokens matrix.

    Query q at (y, x) scores key k at (v, u) as `scale * q.k + q.rel_h[y, v] + q.rel_w[x, u]`.
    With both terms appended to q, and one-hot codes of v and u to k, that is one dot product.

    Args:
        qkv: (B, H, W, 3 * C), each token's query, key and value, split by head.
        rel_h: (H, H, head size).
        rel_w: (W, W, head size).

    Returns:
        (B, H, W, C).
    """
    height, width = qkv.shape[1:3]
    query, key, value = qkv.unflatten(-1, (3, heads, -1)).unbind(3)
    head_size = query.shape[-1]
    # A traced graph always pads, or it would hold only for sizes that are aligned alike.
    needed = head_size + height + width + int(is_traced())
    extra = (needed + HEAD_ALIGNMENT - 1) // HEAD_ALIGNMENT * HEAD_ALIGNMENT - head_size

    row_terms = torch.einsum("byxnd,yvd->byxnv", query, (rel_h / scale).to(qkv.dtype))
    # Zero columns bring the head to an aligned size.
    rel_w = F.pad((rel_w / scale).to(qkv.dtype), (0, 0, 0, extra - height - width))
    column_terms = torch.einsum("byxnd,xud->byxnu", query, rel_w)
    slots = torch.arange(extra, device=qkv.device)
    rows = torch.arange(height, device=qkv.device)[:, None, None, None]
    columns = torch.arange(width, device=qkv.device)[:, None, None]
    codes = ((slots == rows) | (slots == height + columns)).to(qkv.dtype)

    query = torch.cat([query, row_terms, column_terms], -1)
    key = torch.cat([key, codes.expand(*key.shape[:-1], -1)], -1)
    value = F.pad(value, (0, extra))  # flash attention wants one size for all three
    query, key, value = (part.flatten(1, 2).transpose(1, 2) for part in (query, key, value))
    attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, scale=scale)
    return attended.transpose(1, 2)[..., :head_size].flatten(2).unflatten(1, (height, width))
