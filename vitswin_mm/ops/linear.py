"""A Linear layer in plain PyTorch, as fast and as lean as that allows."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .backend import can_bypass, compute_dtype
from .patches import is_traced

_HAS_MKL = torch.backends.mkl.is_available()
_MIN_ELEMENTS = 20481  # torch gives smaller convolutions to a slow loop of its own
_MIN_ROWS = 64  # fewer do not repay oneDNN's reordering of the weight


def plain_linear(x: Tensor, linear: Any) -> Tensor:
    """`linear(x)`. On x86 it runs as a 1x1 convolution.

    Convolutions go to oneDNN and matrix products to MKL, which runs at half speed on AMD.
    """
    on_mkl = _HAS_MKL and x.is_cpu and compute_dtype(x) == torch.float32
    if not on_mkl or is_traced() or not can_bypass(linear, nn.Linear):
        return linear(x)
    if x.numel() < max(_MIN_ELEMENTS, _MIN_ROWS * x.shape[-1]):
        return linear(x)
    column = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    # Dilation means nothing here, but without it a single thread would go back to MKL.
    product = F.conv2d(column, linear.weight[:, :, None, None], linear.bias, dilation=2)
    return product.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def recomputing_linear(x: Tensor, cheap: nn.Module, linear: nn.Module) -> Tensor:
    """`linear(cheap(x))`, where the backward pass runs `cheap` again instead of keeping its output.

    The product is not repeated: recomputation stops once it has the product's operands.
    """

    def apply(x: Tensor) -> Tensor:
        return plain_linear(cheap(x), linear)

    if is_traced() or not x.requires_grad or not can_bypass(linear, nn.Linear):
        return apply(x)
    if torch._C._are_functorch_transforms_active():  # they do not support checkpoints
        return apply(x)
    return checkpoint(apply, x, use_reentrant=False, preserve_rng_state=False)
