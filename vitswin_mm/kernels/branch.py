"""Autograd for the fused ends of a residual branch; `ops.branch` has their plain forms.

A head is a norm and a Linear, a tail a Linear and the residual sum. An MLP is both in one node.
The backward kernels recompute the norm's and GELU's outputs, so neither is kept.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .layer_norm import normalise, normalise_backward
from .linear import GELU, GELU_GRAD, RESIDUAL, RESIDUAL_GRAD, new_block_sums, product
from .sums import sum_rows
from .weight_gradient import linear_gradients, needs_sums

# Up to this width, an MLP's hidden layer costs fewer bytes to compute again than to keep.
MAX_RECOMPUTED_CHANNELS = 192


class _OutputGrad(NamedTuple):
    """The gradient of a Linear's output, with any block sums that its kernel left for the bias."""

    values: Tensor
    sums: Tensor | None = None

    def parameter_grads(self, x: Tensor | None, needs: tuple[bool, ...]) -> tuple:
        """`needs` says whether the weight and the bias train."""
        if x is None or not any(needs):
            return None, None
        return linear_gradients(self.values, x, needs[1], self.sums)


def _sums_for_bias(out_like: Tensor, weight: Tensor, trains_bias: bool) -> Tensor | None:
    return new_block_sums(out_like) if trains_bias and needs_sums(weight) else None


class _Head(NamedTuple):
    """What a head keeps for its backward pass."""

    x: Tensor
    norm_weight: Tensor
    norm_bias: Tensor
    weight: Tensor
    eps: float
    merges: bool = False  # whether the norm is of each 2x2 neighbourhood of x

    def normalise(self) -> Tensor:
        return normalise(*self[:3], self.eps, self.weight.dtype, merges=self.merges)

    def forward(self, bias: Tensor | None, *epilogue: Any, **options: Any) -> Tensor:
        return product(self.normalise(), self.weight, True, *epilogue, bias=bias, **options)

    def backward(
        self,
        out_grad: _OutputGrad,
        skip_grad: Tensor | None,
        needs: tuple[bool, ...],
        normed: Tensor | None = None,
    ) -> tuple:
        """The gradients of x, the norm's weight, bias and eps, and the weight and bias."""
        normed_grad = product(out_grad.values, self.weight, False)
        again = torch.empty_like(normed_grad) if normed is None and any(needs) else None
        grads = normalise_backward(
            normed_grad, *self[:3], self.eps, skip_grad, again, merges=self.merges
        )
        del normed_grad
        return *grads, None, *out_grad.parameter_grads(again if normed is None else normed, needs)


class _Tail(NamedTuple):
    """What a tail keeps for its backward pass."""

    weight: Tensor
    gamma: Tensor | None
    noise: Tensor | None
    unscaled: Tensor | None  # the branch before gamma, for gamma's gradient

    @classmethod
    def make(
        cls, skip: Tensor, weight: Tensor, gamma: Tensor | None, noise: Tensor | None, trains: bool
    ) -> "_Tail":
        keeps = trains and gamma is not None
        return cls(weight, gamma, noise, weight.new_empty(skip.shape) if keeps else None)

    def forward(self, x: Tensor, skip: Tensor, bias: Tensor | None, drop_rate: float) -> Tensor:
        dtype = torch.promote_types(skip.dtype, (x if self.gamma is None else self.gamma).dtype)
        return product(
            x, self.weight, True, RESIDUAL, dtype=dtype, bias=bias, other=skip,
            gamma=self.gamma, noise=self.noise, drop_rate=drop_rate, side=self.unscaled,
        )  # fmt: skip

    def branch_grad(
        self, out_grad: Tensor, drop_rate: float, trains_bias: bool
    ) -> tuple[_OutputGrad, Tensor | None]:
        """The gradients of the Linear's output and of gamma."""
        if self.gamma is None and self.noise is None:
            return _OutputGrad(out_grad.to(self.weight.dtype)), None
        partials = None if self.gamma is None else new_block_sums(out_grad)
        sums = _sums_for_bias(out_grad, self.weight, trains_bias)
        grad = product(
            out_grad, None, False, RESIDUAL_GRAD, dtype=self.weight.dtype, other=self.unscaled,
            gamma=self.gamma, noise=self.noise, drop_rate=drop_rate, side=partials, out_sums=sums,
        )  # fmt: skip
        return _OutputGrad(grad, sums), None if partials is None else sum_rows(partials)


class FusedNormLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        x, norm_weight, norm_bias, ctx.eps, weight, bias, dtype, ctx.merges = inputs
        head = _Head(x.contiguous(), norm_weight, norm_bias, weight.to(dtype), ctx.eps, ctx.merges)
        ctx.save_for_backward(*head[:4])
        ctx.set_materialize_grads(False)
        return head.forward(bias), x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, out_grad: Tensor | None, skip_grad: Tensor | None) -> tuple:
        if out_grad is None:
            return skip_grad, *[None] * 7
        head = _Head._make((*ctx.saved_tensors, ctx.eps, ctx.merges))
        grads = head.backward(
            _OutputGrad(out_grad.contiguous()), skip_grad, ctx.needs_input_grad[4:6]
        )
        return *grads, None, None


class FusedLinearResidual(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, skip, weight, bias, gamma, noise, ctx.drop_rate, trains = inputs
        x = x.contiguous()
        tail = _Tail.make(skip, weight.to(x.dtype), gamma, noise, trains)
        ctx.save_for_backward(x if any(ctx.needs_input_grad[2:4]) else None, *tail)
        return tail.forward(x, skip, bias, ctx.drop_rate)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, out_grad: Tensor) -> tuple:
        x, *kept = ctx.saved_tensors
        tail, needs = _Tail(*kept), ctx.needs_input_grad[2:4]
        grad, gamma_grad = tail.branch_grad(out_grad, ctx.drop_rate, needs[1])
        parameter_grads = grad.parameter_grads(x, needs)
        x_grad = product(grad.values, tail.weight, False)
        return x_grad, out_grad, *parameter_grads, gamma_grad, None, None, None


class FusedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, norm_weight, norm_bias, ctx.eps, weight1, bias1, dtype = inputs[:7]
        weight2, bias2, gamma, noise, ctx.drop_rate, trains = inputs[7:]
        trains = trains and any(ctx.needs_input_grad)
        head = _Head(x.contiguous(), norm_weight, norm_bias, weight1.to(dtype), ctx.eps)
        tail = _Tail.make(x, weight2.to(dtype), gamma, noise, trains)
        ctx.hidden_shape = (*x.shape[:-1], weight1.shape[0])
        recomputes = dtype != torch.float32 and x.shape[-1] <= MAX_RECOMPUTED_CHANNELS
        hidden = x.new_empty(ctx.hidden_shape, dtype=dtype) if trains and not recomputes else None
        ctx.save_for_backward(hidden, bias1, *head[:4], *tail)
        activated = head.forward(bias1, GELU, side=hidden)
        return tail.forward(activated, head.x, bias2, ctx.drop_rate)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, out_grad: Tensor) -> tuple:
        hidden, bias1, *kept = ctx.saved_tensors
        head, tail = _Head._make((*kept[:4], ctx.eps, False)), _Tail(*kept[4:])
        needs = ctx.needs_input_grad
        grad, gamma_grad = tail.branch_grad(out_grad, ctx.drop_rate, needs[8])
        activated = grad.values.new_empty(ctx.hidden_shape)
        sums = _sums_for_bias(activated, head.weight, needs[5])
        normed, source = None, dict(other=hidden)
        if hidden is None:
            normed = head.normalise()
            source = dict(other=normed, other_weight=head.weight, bias=bias1)
        hidden_grad = product(
            grad.values, tail.weight, False, GELU_GRAD, side=activated, out_sums=sums, **source
        )
        tail_grads = grad.parameter_grads(activated, needs[7:9])
        del grad, activated
        head_grads = head.backward(_OutputGrad(hidden_grad, sums), out_grad, needs[4:6], normed)
        return *head_grads, None, *tail_grads, gamma_grad, None, None, None
