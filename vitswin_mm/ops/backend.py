"""The choice between a Triton kernel and plain PyTorch."""

import functools
import logging
import os
from importlib.metadata import version
from typing import Literal, get_args

import torch
from mmengine.logging import print_log
from mmengine.utils import digit_version
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

Backend = Literal["auto", "triton", "torch"]
BACKENDS = get_args(Backend)

_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)  # new in torch 2.7


@functools.cache
def why_not_triton(device: torch.device | str) -> str | None:
    """The reason why the kernels cannot run on a device, or None where they can."""
    device = torch.device(device)
    if device.type != "cuda":
        return f"the kernels need a CUDA device, and this is {device.type}"
    if torch.version.hip:
        return "the kernels support NVIDIA GPUs only"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        return f"the kernels need compute capability 8.0, and this GPU has {major}.{minor}"
    try:
        from triton.runtime import driver

        # Triton compiles its driver here, which fails without a C compiler or Python.h.
        driver.active.get_current_target()
    except Exception as error:
        return f"Triton does not start: {error}"
    return None


@functools.cache
def _obstacle(backend: Backend, device: torch.device, dtype: torch.dtype) -> str | None:
    if dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return f"the kernels do not compute in {dtype}"
    if backend == "triton" and device.type == "cpu" and os.getenv("TRITON_INTERPRET") == "1":
        return _interpreter_obstacle(dtype)
    return why_not_triton(device)


def _interpreter_obstacle(dtype: torch.dtype) -> str | None:
    if digit_version(version("triton")) < digit_version("3.2") and version("numpy") >= "2":
        return "before Triton 3.2, its interpreter gives wrong results with numpy 2"
    return "Triton's interpreter has no bfloat16" if dtype == torch.bfloat16 else None


@functools.cache
def _log_once(reason: str) -> None:
    print_log(f"vitswin_mm uses plain PyTorch: {reason}", "current", logging.INFO)


@torch.compiler.assume_constant_result
def _decide(backend: Backend, device: torch.device, dtype: torch.dtype, limit: str | None) -> bool:
    reason = _obstacle(backend, device, dtype) or limit
    if reason is None:
        return True
    if backend == "triton":
        raise RuntimeError(f"backend='triton' cannot run: {reason}")
    _log_once(reason)
    return False


def use_kernel(backend: Backend, x: Tensor, dtype: torch.dtype, limit: str | None = None) -> bool:
    """Whether to run a kernel on `x` in `dtype`; `limit` is the operator's own objection."""
    # An exported graph has to run where neither Triton nor this package is installed.
    if backend == "torch" or _is_exporting() or torch.jit.is_tracing():
        return False
    return _decide(backend, x.device, dtype, limit) and x.numel() > 0


def use_fusion(backend: Backend, x: Tensor, dtype: torch.dtype) -> bool:
    """As `use_kernel`, for the fusions that torch.compile would rather make itself."""
    return not torch.compiler.is_compiling() and use_kernel(backend, x, dtype)


def compute_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a Linear would multiply `x`."""
    device_type = "cuda" if x.is_cuda else x.device.type
    if device_type != "meta" and torch.is_autocast_enabled(device_type):
        return x.dtype if x.dtype == torch.float64 else torch.get_autocast_dtype(device_type)
    return x.dtype


@torch.compiler.assume_constant_result
def allows_tf32() -> bool:
    """Whether torch's fp32 matrix products may use TF32."""
    matmul = torch.backends.cuda.matmul
    # Reading allow_tf32 raises once a program has used the setting that torch 2.9 added.
    setting = getattr(matmul, "fp32_precision", None)
    return matmul.allow_tf32 if setting is None else setting == "tf32"


def can_bypass(module: nn.Module | None, kind: type[nn.Module]) -> bool:
    """Whether using the module's parameters directly is the same as calling it.

    Subclasses, wrappers such as LoRA, patched instances and hooks all need the call.
    """
    return type(module) is kind and not is_observed(module)  # type: ignore[arg-type]


def is_observed(module: nn.Module) -> bool:
    """Whether calling the module runs anything besides its class's `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or "forward" in module.__dict__
    )
