"""A backbone's forward and backward passes at one input size, recorded as CUDA graphs."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_flatten, tree_unflatten

from .graph_pool import GraphPool, blank_like, borrow


@contextlib.contextmanager
def capture_conditions() -> Iterator[None]:
    """What a `Recording` has to be made under."""
    trains, collects = torch.is_grad_enabled(), gc.isenabled()
    casts = torch.is_autocast_enabled("cuda")
    gc.disable()  # collecting another graph in the middle of a capture would invalidate it
    try:
        with (
            # The generator's state is shared by all graphs, and must not be an inference tensor.
            torch.inference_mode(False),
            torch.set_grad_enabled(trains),
            # A cast that autocast had cached would be left out of the graph, and go stale.
            torch.autocast("cuda", enabled=casts, cache_enabled=False),
        ):
            yield
    finally:
        if collects:
            gc.enable()


def kept_bytes(extract: Callable[[Tensor], Any], image: Tensor) -> int:
    """What a forward pass keeps for the backward pass, with its outputs: a pool needs no less."""
    if not torch.is_grad_enabled():
        return 0
    with torch.random.fork_rng([image.device]):
        before = torch.cuda.memory_allocated()
        outputs = extract(image)
        kept = torch.cuda.memory_allocated() - before
        del outputs
    return kept


class Recording:
    """Calling it equals calling `extract`. What it returns shares no memory with the pool."""

    def __init__(
        self,
        extract: Callable[[Tensor], Any],
        modules: Sequence[nn.Module],
        image: Tensor,
        pool: GraphPool,
    ) -> None:
        self.pool = pool
        with _aliased(modules) as aliases, pool.capture() as self.forward_graph:
            end = self._capture_forward(extract, image)
        self.parameters: list[Tensor] = []
        if not end.requires_grad:
            return
        with torch.autocast("cuda", enabled=False), pool.capture() as self.backward_graph:
            grads = torch.autograd.grad(end, list(aliases.values()), end, allow_unused=True)
        self.parameters = [p for p, grad in zip(aliases, grads, strict=True) if grad is not None]
        self.grads = [borrow(grad) for grad in grads if grad is not None]

    def _capture_forward(self, extract: Callable[[Tensor], Any], image: Tensor) -> Tensor:
        """The backward pass gets the memory of the image and outputs, unless it needs them."""
        image = blank_like(image)
        outputs, self.structure = tree_flatten(extract(image))
        self.image, self.outputs = borrow(image), list(map(borrow, outputs))
        self.is_constant = [not output.requires_grad for output in outputs]
        self.output_grads: list[Tensor] = []
        return _End.apply(self, *outputs)

    def __call__(self, image: Tensor) -> Any:
        if self.parameters:
            outputs = _Replay.apply(self, image, *self.parameters)
        else:
            outputs = self.run_forward(image)
        return tree_unflatten(list(outputs), self.structure)

    def run_forward(self, image: Tensor) -> tuple[Tensor, ...]:
        self.image.copy_(image)
        self.forward_graph.replay()
        return tuple(output.clone() for output in self.outputs)


class _End(torch.autograd.Function):
    """Starts the backward pass with blank gradients, which autograd frees as it uses them."""

    @staticmethod
    def forward(ctx: Any, recording: Recording, *outputs: Tensor) -> Tensor:
        ctx.recording = recording
        return outputs[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple:
        wanted = zip(ctx.recording.outputs, ctx.needs_input_grad[1:], strict=True)
        grads = [blank_like(output) if is_wanted else None for output, is_wanted in wanted]
        ctx.recording.output_grads = [borrow(grad) for grad in grads if grad is not None]
        return None, *grads


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, image: Tensor, *parameters: Tensor) -> tuple:
        ctx.recording, ctx.image = recording, image.clone()
        ctx.random_state = torch.cuda.get_rng_state(image.device)
        recording.pool.holder = ctx.call = object()
        outputs = recording.run_forward(image)
        constants = zip(outputs, recording.is_constant, strict=True)
        ctx.mark_non_differentiable(*(output for output, constant in constants if constant))
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *output_grads: Tensor) -> tuple:
        recording, device = ctx.recording, ctx.image.device
        if recording.pool.holder is not ctx.call:
            # A later forward or an earlier backward pass overwrote this call's activations.
            with torch.random.fork_rng([device]):
                torch.cuda.set_rng_state(ctx.random_state, device)
                recording.run_forward(ctx.image)
        recording.pool.holder = None
        given = zip(output_grads, recording.is_constant, strict=True)
        torch._foreach_copy_(recording.output_grads, [grad for grad, skip in given if not skip])
        recording.backward_graph.replay()
        return None, None, *torch._foreach_mul(recording.grads, 1)


@contextlib.contextmanager
def _aliased(modules: Sequence[nn.Module]) -> Iterator[dict[Tensor, Tensor]]:
    """Stand in for each trained parameter with a leaf on the same memory.

    The real ones carry hooks, and gradient accumulators that belong to another stream.
    """
    slots = [
        (module._parameters, name, parameter)
        for module in modules
        for name, parameter in module._parameters.items()
        if parameter is not None and parameter.requires_grad and torch.is_grad_enabled()
    ]
    aliases: dict[Any, Any] = {
        parameter: nn.Parameter(parameter.detach()) for *_, parameter in slots
    }
    try:
        for owner, name, parameter in slots:
            owner[name] = aliases[parameter]
        yield aliases
    finally:
        for owner, name, parameter in slots:
            owner[name] = parameter
