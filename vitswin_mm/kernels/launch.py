"""Launching Triton kernels with little work on the host."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

# From 3.3 on, a compiled kernel takes every argument of its source, constants included.
_DIRECT_LAUNCH = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 3)
_ALIGNMENT = 16


class Kernel:
    """A Triton kernel whose parameters come in three runs: pointers, sizes, settings.

    Sizes are annotated with a dtype and never specialised, so a new image compiles nothing.
    Settings are the model's widths and the constants, and select the compiled variant.

    A Swin step is a few hundred short kernels, and Triton's dispatch takes longer than many of
    them run. It therefore serves only the first launch of each variant.
    """

    def __init__(self, source: Callable[..., None]) -> None:
        parameters = inspect.signature(source).parameters.values()
        sizes = [p.name for p in parameters if isinstance(p.annotation, tl.dtype)]
        self.jit = triton.jit(source, do_not_specialize=sizes)
        self._variants: dict[tuple, Any] = {}

    def __call__(
        self,
        grid: tuple[int, ...],
        pointers: Sequence[Tensor | None],
        sizes: Sequence[float],
        settings: tuple,
        warps: int = 4,
        stages: int = 1,
    ) -> None:
        """Launch. Inputs are made contiguous here; outputs have to be so already."""
        tensors = [None if tensor is None else tensor.contiguous() for tensor in pointers]
        key: list[Any] = [settings, warps, stages]
        addresses: list[int | None] = []
        device = -1
        for tensor in tensors:
            if tensor is None:
                addresses.append(None)
                key.append(None)
            else:
                address, device = tensor.data_ptr(), tensor.get_device()
                addresses.append(address)
                key += (tensor.dtype, device, address % _ALIGNMENT)
        variant = self._variants.get(tuple(key))
        if variant is not None and device == torch._C._cuda_getDevice():
            stream = driver.active.get_current_stream(device)
            handles = (stream, variant.function, variant.packed_metadata, None, None, None)
            variant.run(*grid, 1, *handles, *addresses, *sizes, *settings)
            return
        with torch.cuda.device(device):
            variant = self.jit[grid](
                *tensors, *sizes, *settings, num_warps=warps, num_stages=stages
            )
        if _DIRECT_LAUNCH and device >= 0:
            self._variants[tuple(key)] = variant


def cdiv(size: int, step: int) -> int:
    """Triton's own helpers cost microseconds when called from Python."""
    return (size + step - 1) // step


def next_power_of_2(size: int) -> int:
    return 1 << (size - 1).bit_length()


@functools.cache
def multiprocessors(device: torch.device) -> int:
    is_gpu = device.type == "cuda"
    return torch.cuda.get_device_properties(device).multi_processor_count if is_gpu else 1
