"""When a call may be replayed from a recording.

On small inputs the GPU finishes each kernel before the host has launched the next. Once the same
call has come several times in a row, it is recorded, and a step becomes two launches. Anything
that a recording would skip or freeze, such as a hook or a changed setting, runs the usual way.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..ops.backend import allows_tf32, compute_dtype, is_observed
from .recording import Recording, capture_conditions

# Pixels times parameters per block. Past this the GPU is the slower side, and a recording would
# only cost memory.
MAX_WORK = 4.5e12
FIRST_PATIENCE = 3
_KNOWN_CODE = ("vitswin_mm.", "torch.nn.modules.")


@dataclass
class _Slot:
    """The recording for calls with gradients, or for those without."""

    # Doubles with each recording, so that sizes which repeat only now and then cost few of them.
    patience: int = FIRST_PATIENCE
    last_call: tuple = ()
    repeats: int = 0
    unused_outputs: set[int] = field(default_factory=set)
    recorded_call: tuple = ()
    recorded_state: list | None = None
    recording: Recording | None = None


class Replayer:
    def __init__(self) -> None:
        self._slots = {True: _Slot(), False: _Slot()}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        """A copied or pickled backbone starts with no recording."""
        return type(self), ()

    def __call__(
        self, backbone: nn.Module, extract: Callable[[Tensor], Any], image: Tensor, blocks: int
    ) -> Any:
        if not _is_ordinary(image) or not self._lock.acquire(blocking=False):
            return extract(image)
        try:
            return self._run(backbone, extract, image, blocks)
        finally:
            self._lock.release()

    def _run(
        self, backbone: nn.Module, extract: Callable[[Tensor], Any], image: Tensor, blocks: int
    ) -> Any:
        slot, call = self._slots[torch.is_grad_enabled()], _describe_call(image)
        slot.repeats = slot.repeats + 1 if call == slot.last_call else 0
        slot.last_call = call
        if slot.recording is not None and call == slot.recorded_call:
            if _is_same(_describe_model(backbone), slot.recorded_state):
                return slot.recording(image)
            slot.recording, slot.repeats = None, 0

        # A recording would give zero gradients, not none, behind an output that the loss ignores.
        if slot.repeats == slot.patience and not slot.unused_outputs:
            work = image[:, 0].numel() * sum(p.numel() for p in backbone.parameters()) / blocks
            state = _describe_model(backbone)
            if work <= MAX_WORK and state is not None and _is_recordable(backbone):
                slot.recording = None
                with capture_conditions():
                    slot.recording = Recording(extract, list(backbone.modules()), image)
                slot.recorded_call, slot.recorded_state = call, state
                slot.patience *= 2
                return slot.recording(image)

        outputs = extract(image)
        if slot.repeats == 0:
            slot.unused_outputs = _watch_for_gradients(tree_leaves(outputs))
        return outputs


def _watch_for_gradients(outputs: list[Tensor]) -> set[int]:
    """The indices of the outputs that still wait for a gradient, kept up to date."""
    waiting = {index for index, output in enumerate(outputs) if output.requires_grad}
    for index in waiting:
        outputs[index].register_hook(lambda _, index=index: waiting.discard(index))
    return waiting


def _is_ordinary(image: Tensor) -> bool:
    """Whether nothing around the call watches or changes the operators that it runs."""
    if (
        type(image) is not Tensor
        or image.requires_grad
        or image.get_device() != torch.cuda.current_device()
        or torch.cuda.is_current_stream_capturing()
        or torch.is_anomaly_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    ):
        return False
    try:
        # Raises under activation checkpointing and offloading.
        with torch.autograd.graph.disable_saved_tensors_hooks("in use"):
            return True
    except RuntimeError:
        return False


def _describe_call(image: Tensor) -> tuple:
    return (
        image.shape,
        image.dtype,
        compute_dtype(image),
        torch.cuda.current_stream().cuda_stream,
        torch.are_deterministic_algorithms_enabled(),
        allows_tf32(),
    )


def _describe_model(backbone: nn.Module) -> list | None:
    """All that a recording freezes: modules, settings and addresses. None if one has a hook."""
    modules = [backbone]
    state: list[Any] = []
    for module in modules:
        # The backbone's own hooks run outside the recording.
        if module is not backbone and is_observed(module):
            return None
        state += [value for value in vars(module).values() if type(value) is not Replayer]
        for child in module._modules.values():
            if child is not None:
                modules.append(child)
        for parameter in module._parameters.values():
            if parameter is not None:
                state += (id(parameter), parameter.data_ptr(), parameter.requires_grad)
    return state + list(map(id, modules))


def _is_same(state: list | None, recorded: list | None) -> bool:
    try:
        return state == recorded
    except (RuntimeError, ValueError):  # a setting has become an array, which has no truth value
        return False


def _is_recordable(backbone: nn.Module) -> bool:
    """Foreign modules and sharded parameters may do on the host what a replay would skip."""
    return all(
        type(module).__module__.startswith(_KNOWN_CODE)
        and not module._buffers
        and not getattr(module, "with_cp", False)
        and not any(isinstance(value, Tensor) for value in vars(module).values())
        and all(p is None or type(p) is nn.Parameter for p in module._parameters.values())
        for module in backbone.modules()
    )
