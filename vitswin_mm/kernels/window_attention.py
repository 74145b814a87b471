"""Launchers and autograd for the window attention kernels."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .launch import Kernel, cdiv, multiprocessors, next_power_of_2
from .sums import sum_rows
from .window_attention_kernels import attend, attend_backward, gather_table_grad

ONE_TILE = 64  # windows of up to this many tokens need a single backward kernel


class Schedule(NamedTuple):
    own: int  # tokens of a window that one program owns
    warps: int
    stages: int
    programs_per_multiprocessor: int


@functools.cache
def schedule(role: str, tokens: int, head_tile: int, item_size: int) -> Schedule:
    """How to run the 'forward' kernel, or the backward one by 'queries' or by 'keys'."""
    is_tuned = item_size == 2 and head_tile <= 32 and tokens <= 144
    if tokens <= ONE_TILE:
        own = max(next_power_of_2(tokens), 16)
        return Schedule(own, 4, 3 if is_tuned else 1 + (role == "forward"), 2)
    if is_tuned:
        return Schedule(64, 4, 2, 2) if role == "forward" else Schedule(16, 2, 2, 4)
    return Schedule(16, 4 if head_tile * item_size <= 128 else 8, 1, 2)  # 4 would spill kilobytes


class _Geometry:
    """One call's sizes, and the launches that follow from them."""

    def __init__(
        self, qkv: Tensor, table: Tensor, window: int, shift: int, scale: float, tf32: bool
    ) -> None:
        batch, height, width, channels = qkv.shape
        self.qkv, self.window = qkv, window
        # Three TF32 products, of each operand's high and low halves, are as exact as fp32.
        self.precision = "tf32" if tf32 else "tf32x3"
        self.heads, self.tokens = table.shape[1], window * window
        self.head_size = channels // (3 * self.heads)
        self.head_tile = max(next_power_of_2(self.head_size), 16)
        self.windows = batch * cdiv(height, window) * cdiv(width, window)
        self.sizes = (self.windows, batch, height, width, shift, self.heads, float(scale))

    def new_statistics(self) -> Tensor:
        return self.qkv.new_empty((self.windows, self.heads, self.tokens), dtype=torch.float32)

    def grid(self, role: str) -> tuple[int, int]:
        plan = self._schedule(role)
        owners = self.heads * cdiv(self.tokens, plan.own)
        resident = multiprocessors(self.qkv.device) * plan.programs_per_multiprocessor
        return owners, cdiv(self.windows, cdiv(self.windows, max(resident // owners, 1)))

    def launch(self, kernel: Kernel, role: str, pointers: tuple, *extra: bool) -> None:
        plan = self._schedule(role)
        main = max(next_power_of_2(self.tokens), 16)
        tail = 0
        if self.tokens > ONE_TILE:
            main //= 2
            tail = max(next_power_of_2(self.tokens - main), 16)
        tiles = (self.window, self.head_size, self.head_tile, plan.own, main, tail)
        settings = (*tiles, self.precision, *extra)
        kernel(self.grid(role), pointers, self.sizes, settings, plan.warps, plan.stages)

    def _schedule(self, role: str) -> Schedule:
        return schedule(role, self.tokens, self.head_tile, self.qkv.element_size())


def _forward(
    qkv: Tensor, padding: Tensor, table: Tensor, window: int, shift: int, scale: float, tf32: bool
) -> tuple[Tensor, Tensor]:
    """The output, and each query's log-sum-exp for the backward pass."""
    geometry = _Geometry(qkv, table, window, shift, scale, tf32)
    out = qkv.new_empty((*qkv.shape[:3], qkv.shape[3] // 3))
    log_sums = geometry.new_statistics()
    geometry.launch(attend, "forward", (qkv, padding.to(qkv.dtype), table, out, log_sums))
    return out, log_sums


def _backward(
    out_grad: Tensor,
    qkv: Tensor,
    padding: Tensor,
    table: Tensor,
    log_sums: Tensor,
    window: int,
    shift: int,
    scale: float,
    tf32: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    geometry = _Geometry(qkv, table, window, shift, scale, tf32)
    heads, tokens = geometry.heads, geometry.tokens
    deltas = None if tokens <= ONE_TILE else geometry.new_statistics()
    row_grads = qkv.new_empty((geometry.windows * tokens, qkv.shape[3]))
    bias_grads = log_sums.new_empty((geometry.grid("queries")[1], heads * tokens * tokens))
    inputs = (qkv, padding.to(qkv.dtype), table, out_grad.contiguous(), log_sums)
    pointers = (*inputs, deltas, row_grads, bias_grads)
    geometry.launch(attend_backward, "queries", pointers, False)
    if deltas is not None:
        geometry.launch(attend_backward, "keys", pointers, True)

    table_grad = table.new_empty(table.shape)
    settings = (window, next_power_of_2(tokens))
    gather_table_grad(table.shape, (sum_rows(bias_grads), table_grad), (heads,), settings, warps=1)
    image_rows = qkv.numel() // qkv.shape[3]
    padding_grad = sum_rows(row_grads[image_rows:])
    return row_grads[:image_rows].view(qkv.shape), padding_grad, table_grad


def _keep_for_backward(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], output[1])
    ctx.options = inputs[3:]


class _FusedWindowAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, padding: Tensor, *others: Any) -> Tensor:
        inputs: tuple = (qkv, padding.to(qkv.dtype), *others)
        output = _forward(*inputs)
        _keep_for_backward(ctx, inputs, output)
        return output[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, out_grad: Tensor) -> tuple:
        return *_backward(out_grad, *ctx.saved_tensors, *ctx.options), None, None, None, None


# The same launchers as operators that torch.compile can hold in a graph.
_forward_op = torch.library.custom_op("vitswin_mm::window_attention", _forward, mutates_args=())
_backward_op = torch.library.custom_op(
    "vitswin_mm::window_attention_backward", _backward, mutates_args=()
)


@_forward_op.register_fake
def _(qkv: Tensor, padding: Tensor, table: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    (batch, height, width, channels), window = qkv.shape, options[0]
    windows = batch * cdiv(height, window) * cdiv(width, window)
    log_sums = qkv.new_empty((windows, table.shape[1], window * window), dtype=torch.float32)
    return qkv.new_empty((batch, height, width, channels // 3)), log_sums


@_backward_op.register_fake
def _(out_grad: Tensor, qkv: Tensor, padding: Tensor, table: Tensor, *others: Any) -> tuple:
    padding_grad = padding.new_empty(padding.shape, dtype=torch.float32)
    return qkv.new_empty(qkv.shape), padding_grad, table.new_empty(table.shape)


def _backward_in_graph(ctx: Any, out_grad: Tensor, _: Tensor) -> tuple:
    return *_backward_op(out_grad, *ctx.saved_tensors, *ctx.options), None, None, None, None


_forward_op.register_autograd(_backward_in_graph, setup_context=_keep_for_backward)


def fused_window_attention(*inputs: Any) -> Tensor:
    """See `ops.window_attention`. Eager calls skip the custom operator's slow dispatch."""
    if torch.compiler.is_compiling():
        return _forward_op(*inputs)[0]
    return _FusedWindowAttention.apply(*inputs)
