"""Records the launches of an operator on CPU tensors, and compiles them for a GPU without one."""

import contextlib
import inspect
import re
import subprocess
import sys
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from vitswin_mm import SwinBackbone, ViTBackbone
from vitswin_mm.kernels.launch import Kernel
from vitswin_mm.ops import backend
from vitswin_mm.ops.deformable_attention import deformable_attention
from vitswin_mm.ops.window_attention import window_attention

SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}  # for one program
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
        variants[id(kernel), repr(variant[1:])] = variant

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


def train_swin(size):
    model = SwinBackbone(depths=(2, 1, 1, 1))
    with torch.autocast("cpu", torch.bfloat16):
        maps = model(torch.zeros(size))
    sum(each.sum() for each in maps).backward()


def run_everything():
    """The usual variants, and the largest ones of each kernel."""
    train_swin((2, 3, 32, 32))
    for dtype in (torch.float16, torch.float32):
        for window, head_size in [(7, 32), (8, 64), (12, 32), (16, 64)]:
            qkv = torch.zeros(1, 4, 4, 3 * head_size, dtype=dtype, requires_grad=True)
            table = torch.zeros((2 * window - 1) ** 2, 1)
            window_attention(qkv, torch.zeros(3 * head_size), table, window, 1, 1).sum().backward()
    vit = ViTBackbone(family="dinov2", embed_dims=1536, num_layers=1, drop_path_rate=0.1).half()
    vit(torch.zeros(1, 3, 14, 14).half())[0].sum().backward()
    value, locations = torch.zeros(1, 1, 1, 32, requires_grad=True), torch.zeros(1, 1, 1, 1, 1, 2)
    shapes = torch.ones(1, 2, dtype=torch.long)
    deformable_attention(value, shapes, locations, locations[..., 0]).sum().backward()


def main(capability):
    with recorded_variants() as variants:
        run_everything()
    for variant in variants:
        compiled = compile_variant(variant, capability)
        (registers, spill), shared = registers_and_spill(compiled), compiled.metadata.shared
        settings = [value for value in variant[2].values() if value is not None]
        print(
            f"{compiled.name} {settings}: {registers} registers, {spill} B spilt, {shared} B shared"
        )
        assert shared <= SHARED_MEMORY[capability]
        if compiled.name.startswith("attend"):
            assert not re.search(r"ld\.global\S*16 ", compiled.asm["ptx"]), "loads lost their width"


if __name__ == "__main__":
    main(int(sys.argv[1]))
