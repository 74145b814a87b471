"""The ends of a residual branch: its norm and first Linear, its last Linear and the sum.

These take modules, not weights. A module is folded into a kernel only where calling it would do
nothing more, so hooks and LoRA keep working and cost only their own fusion.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .backend import Backend, can_bypass, compute_dtype, is_observed, use_fusion
from .layer_norm import fits_kernel
from .linear import plain_linear, recomputing_linear
from .patches import merge_neighbours


class Residual(NamedTuple):
    """What surrounds one call of a branch: x + drop(gamma * post_norm(branch(pre_norm(x))))."""

    pre_norm: nn.Module | None = None
    post_norm: nn.Module | None = None
    gamma: Tensor | None = None
    drop_rate: float = 0.0
    noise: Tensor | None = None  # (B,), uniform; a sample is dropped where it is below drop_rate

    def add(self, skip: Tensor, branch: Tensor) -> Tensor:
        if self.post_norm is not None:
            branch = self.post_norm(branch)
        if self.gamma is not None:
            branch = branch * self.gamma
        if self.noise is None:
            return skip + branch
        keep = (self.noise >= self.drop_rate) / (1 - self.drop_rate)
        dtype = torch.promote_types(skip.dtype, branch.dtype)
        return torch.addcmul(skip, branch, keep.view(-1, *[1] * (skip.ndim - 1))).to(dtype)


def norm_linear(
    x: Tensor, norm: nn.Module | None, linear: nn.Module, backend: Backend = "auto"
) -> tuple[Tensor, Tensor]:
    """`linear(norm(x))`, and `x` for the skip connection.

    A gradient that comes back through the returned `x` is added inside the norm's kernel.
    """
    dtype = compute_dtype(x)
    if use_fusion(backend, x, dtype) and _folds_head(norm, linear):
        from ..kernels.branch import FusedNormLinear

        return FusedNormLinear.apply(x, *_head_arguments(norm, linear), dtype, False)
    if norm is not None and _is_layer_norm(norm):
        return recomputing_linear(x, norm, linear), x
    return plain_linear(x if norm is None else norm(x), linear), x


def merge_norm_linear(
    x: Tensor, stride: int, norm: nn.Module | None, linear: nn.Module, backend: Backend = "auto"
) -> Tensor:
    """`linear(norm(...))` of a map's 2x2 neighbourhoods. The kernel reads them where they lie."""
    dtype = compute_dtype(x)
    if stride == 2 and use_fusion(backend, x, dtype) and _folds_head(norm, linear):
        from ..kernels.branch import FusedNormLinear

        return FusedNormLinear.apply(x, *_head_arguments(norm, linear), dtype, True)[0]
    return norm_linear(merge_neighbours(x, stride), norm, linear, backend)[0]


def linear_residual(
    x: Tensor,
    linear: nn.Module,
    skip: Tensor,
    residual: Residual,
    dropout: float = 0.0,
    backend: Backend = "auto",
) -> Tensor:
    """`residual.add(skip, dropout(linear(x)))`."""
    dtype = compute_dtype(x)
    if (
        use_fusion(backend, x, dtype)
        and x.dtype == dtype
        and _folds_tail(linear, residual, dropout)
    ):
        from ..kernels.branch import FusedLinearResidual

        return FusedLinearResidual.apply(x, skip, *_tail_arguments(linear, residual))
    return residual.add(skip, F.dropout(plain_linear(x, linear), dropout))


def mlp_residual(
    x: Tensor,
    fc1: nn.Module,
    activation: nn.Module,
    fc2: nn.Module,
    residual: Residual,
    dropout: float = 0.0,
    backend: Backend = "auto",
) -> Tensor:
    """A whole MLP branch. Fused, it recomputes the norm and GELU instead of keeping them."""
    dtype = compute_dtype(x)
    if (
        use_fusion(backend, x, dtype)
        and _is_exact_gelu(activation)
        and _folds_head(residual.pre_norm, fc1)
        and _folds_tail(fc2, residual, dropout)
    ):
        from ..kernels.branch import FusedMlp

        head, tail = _head_arguments(residual.pre_norm, fc1), _tail_arguments(fc2, residual)
        return FusedMlp.apply(x, *head, dtype, *tail)
    hidden, x = norm_linear(x, residual.pre_norm, fc1, backend)
    if not dropout and _is_exact_gelu(activation) and not use_fusion(backend, x, dtype):
        return residual.add(x, recomputing_linear(hidden, activation, fc2))
    hidden = F.dropout(activation(hidden), dropout)
    return linear_residual(hidden, fc2, x, residual, dropout, backend)


def _is_exact_gelu(activation: nn.Module) -> bool:
    return can_bypass(activation, nn.GELU) and activation.approximate == "none"


def _is_layer_norm(norm: nn.Module | None) -> bool:
    return (
        isinstance(norm, nn.LayerNorm)
        and hasattr(type(norm).forward, "is_layer_norm")
        and not is_observed(norm)
        and fits_kernel(norm.weight, norm.bias)
    )


def _folds_head(norm: nn.Module | None, linear: nn.Module) -> bool:
    return _is_layer_norm(norm) and can_bypass(linear, nn.Linear)


def _folds_tail(linear: nn.Module, residual: Residual, dropout: float) -> bool:
    return not dropout and residual.post_norm is None and can_bypass(linear, nn.Linear)


def _head_arguments(norm: nn.Module | None, linear: nn.Module) -> tuple:
    assert norm is not None
    return norm.weight, norm.bias, norm.eps, linear.weight, linear.bias


def _tail_arguments(linear: nn.Module, residual: Residual) -> tuple:
    scales = (residual.gamma, residual.noise, residual.drop_rate)
    return linear.weight, linear.bias, *scales, torch.is_grad_enabled()
