"""Records the launches of an operator on CPU tensors, and compiles them for a GPU without one."""

import contextlib
import inspect
import re
import subprocess
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from vitswin_mm.kernels.launch import Kernel
from vitswin_mm.ops import backend

POINTER_TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16"}


@contextlib.contextmanager
def recorded_variants():
    """Launch nothing, and collect each distinct thing that Triton would compile."""
    variants = {}

    def record(kernel, grid, pointers, sizes, settings, warps=4, stages=1):
        parameters = inspect.signature(kernel.jit.fn).parameters.values()
        signature, constants, aligned = {}, {}, []
        arguments = zip(parameters, [*pointers, *sizes, *settings], strict=True)
        for index, (parameter, value) in enumerate(arguments):
            name = parameter.name
            if value is None or parameter.annotation is triton.language.constexpr:
                signature[name], constants[name] = "constexpr", value
            elif isinstance(value, torch.Tensor):
                signature[name] = POINTER_TYPES.get(value.dtype, "*i64")
                aligned.append(index)
            else:
                signature[name] = "fp32" if isinstance(value, float) else "i32"
                if index >= len(pointers) + len(sizes) and value % 16 == 0:
                    aligned.append(index)
        variant = (kernel.jit, signature, constants, aligned, warps, stages)
        variants[repr(variant)] = variant

    with (
        mock.patch.object(Kernel, "__call__", record),
        mock.patch.object(backend, "_obstacle", lambda *_: None),
    ):
        yield variants.values()


def compile_variant(variant, capability):
    kernel, signature, constants, aligned, warps, stages = variant
    attributes = {(index,): [["tt.divisibility", 16]] for index in aligned}
    return triton.compile(
        ASTSource(kernel, signature, constants, attributes),
        target=GPUTarget("cuda", capability, 32),
        options=dict(num_warps=warps, num_stages=stages),
    )


def registers_and_spill(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))
