"""When a call may be replayed from a recording.

On all but large inputs, the GPU finishes each kernel before the host has launched the next. A size
that keeps coming is therefore recorded, and its step becomes two launches. Anything that a
recording would skip or freeze, such as a hook or a changed setting, runs the usual way.
"""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..ops.backend import allows_tf32, compute_dtype, is_observed
from .graph_pool import GraphPool
from .recording import Recording, capture_conditions, kept_bytes

# Past this work for each byte of its memory, a GPU is slower than the host and a recording would
# only cost memory. It also keeps a pool below about a tenth of the GPU.
MAX_WORK_PER_BYTE = 1000
MAX_RECORDINGS = 256
MAX_COUNTED_SIZES = 4096
FIRST_PATIENCE = 2
_KNOWN_CODE = ("vitswin_mm.", "torch.nn.modules.")
Extract = Callable[[Tensor], Any]


class Replayer:
    def __init__(self) -> None:
        self._slots = {True: _Slot(), False: _Slot()}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        """A copied or pickled backbone starts with no recording."""
        return type(self), ()

    def __call__(self, backbone: nn.Module, extract: Extract, image: Tensor, blocks: int) -> Any:
        if not _is_ordinary(image) or not self._lock.acquire(blocking=False):
            return extract(image)
        try:
            return self._slots[torch.is_grad_enabled()].run(backbone, extract, image, blocks)
        finally:
            self._lock.release()

    def forget_inference(self) -> None:
        self._slots[False] = _Slot()


class _Slot:
    """The recordings for calls with gradients, or for those without."""

    def __init__(self) -> None:
        self.patience = FIRST_PATIENCE  # calls of a size that run before it is recorded
        self.sightings: Counter[torch.Size] = Counter()
        self.unused_outputs: set[int] = set()
        self.recordings: dict[torch.Size, Recording] = {}
        self.recorded_state: list | None = None

    def run(self, backbone: nn.Module, extract: Extract, image: Tensor, blocks: int) -> Any:
        size = image.shape
        is_due = size not in self.recordings and self._is_due(size)
        if is_due or size in self.recordings:
            state = _describe(backbone, image)
            if self.recordings and not _is_same(state, self.recorded_state):
                self._start_over()
            elif is_due and state is not None and _pays(backbone, image, blocks):
                self._record(backbone, extract, image, state)
            if size in self.recordings:
                return self.recordings[size](image)
            del self.sightings[size]

        outputs = extract(image)
        if size not in self.sightings:
            self.unused_outputs = _watch_for_gradients(tree_leaves(outputs))
        if len(self.sightings) == MAX_COUNTED_SIZES:
            self.sightings.clear()
        self.sightings[size] += 1
        return outputs

    def _is_due(self, size: torch.Size) -> bool:
        return (
            self.sightings[size] >= self.patience
            and len(self.recordings) < MAX_RECORDINGS
            # Where most calls have a new size, the pool would mostly lie idle.
            and self.sightings.total() >= 2 * len(self.sightings)
            # A recording would give zero gradients, not none, behind an output that is ignored.
            and not self.unused_outputs
        )

    def _record(self, backbone: nn.Module, extract: Extract, image: Tensor, state: list) -> None:
        # A pool's memory has to outlive its tensors, which cudaMallocAsync does not allow.
        if not _is_recordable(backbone) or torch.cuda.get_allocator_backend() != "native":
            return
        pool = next((recording.pool for recording in self.recordings.values()), None)
        try:
            with capture_conditions():
                if pool is None or image[:, 0].numel() > pool.pixels:
                    pool = None  # frees the old pool before the new one is made
                    self._drop_recordings()
                    pool = GraphPool(image, kept_bytes(extract, image))
                recording = Recording(extract, list(backbone.modules()), image, pool)
        except torch.cuda.OutOfMemoryError:
            self._start_over()
        else:
            self.recordings[image.shape], self.recorded_state = recording, state

    def _drop_recordings(self) -> None:
        torch.cuda.synchronize()  # their graphs may still run in the memory that this frees
        self.recordings = {}

    def _start_over(self) -> None:
        self._drop_recordings()
        self.sightings.clear()
        self.patience *= 4  # so that a model which keeps changing costs few recordings


def _pays(backbone: nn.Module, image: Tensor, blocks: int) -> bool:
    parameters_per_block = sum(p.numel() for p in backbone.parameters()) / blocks
    work = image[:, 0].numel() * parameters_per_block * compute_dtype(image).itemsize ** 2
    return work <= MAX_WORK_PER_BYTE * torch.cuda.get_device_properties(image.device).total_memory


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


def _describe(backbone: nn.Module, image: Tensor) -> list | None:
    """All that a recording freezes: modules, settings and addresses. None if one has a hook."""
    modules = [backbone]
    state: list[Any] = [
        image.dtype,
        compute_dtype(image),
        torch.cuda.current_stream().cuda_stream,
        torch.are_deterministic_algorithms_enabled(),
        allows_tf32(),
    ]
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
