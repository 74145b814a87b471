"""The kernels address tensors of more than 2**31 elements.

The tensors are left empty but for their end, so they take almost no memory. In the interpreter
only the last program of each launch runs.
"""

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import assert_all_close, relative_error
from vitswin_mm.ops.window_attention import window_attention


@pytest.fixture(autouse=True)
def only_the_last_program(monkeypatch, device, kernels):
    if device.type == "cuda":
        return
    from triton.runtime.interpreter import interpreter_builder as builder

    from vitswin_mm.kernels import window_attention as launchers
    from vitswin_mm.kernels.launch import Kernel

    launch = Kernel.__call__

    def launch_last(kernel, grid, *arguments, **options):
        def enter(*_):
            builder.grid_dim, builder.grid_idx = (*grid, 1), (grid[0] - 1, grid[1] - 1, 0)

        monkeypatch.setattr(builder, "set_grid_idx", enter)
        launch(kernel, (1, 1), *arguments, **options)

    monkeypatch.setattr(Kernel, "__call__", launch_last)
    monkeypatch.setattr(launchers, "multiprocessors", lambda _: 10_000)


def huge(*shape, device):
    x = torch.empty(2**31 // torch.Size(shape).numel() + 2, *shape, dtype=torch.half, device=device)
    x[-1].normal_()
    return x


def test_window_attention(device):
    qkv = huge(7, 7, 3 * 64 * 32, device=device).requires_grad_()
    padding, table = torch.randn(qkv.shape[-1], device=device), torch.randn(169, 64, device=device)
    out = window_attention(qkv, padding, table, 7, 0, 0.2, backend="triton")
    (grad,) = torch.autograd.grad(out, qkv, out.detach())

    last = qkv[-1:].detach().double().requires_grad_()
    expected = window_attention(last, padding.double(), table.double(), 7, 0, 0.2, backend="torch")
    (expected_grad,) = torch.autograd.grad(expected, last, expected.detach())
    assert relative_error(out[-1:, ..., -32:], expected[..., -32:]) < 1.5e-3
    assert relative_error(grad[-1:, ..., -32:], expected_grad[..., -32:]) < 1.5e-3


def test_merging_norm(device):
    from vitswin_mm.kernels.layer_norm import normalise

    x, (scale, bias) = huge(2, 2, 512, device=device), torch.randn(2, 2048, device=device)
    actual = normalise(x, scale, bias, 1e-5, x.dtype, merges=True)[-1, 0, 0]
    expected = F.layer_norm(x[-1].permute(2, 0, 1).flatten().float(), (2048,), scale, bias)
    assert relative_error(actual, expected) < 1.5e-3


def test_norm_and_product(device):
    from vitswin_mm.kernels.layer_norm import normalise
    from vitswin_mm.kernels.linear import GELU, product

    x, (scale, bias) = huge(64, device=device), torch.randn(2, 64, device=device)
    weight = torch.randn(64, 64, device=device).half()
    actual = [
        normalise(x, scale, bias, 1e-5, x.dtype)[-1].clone(),
        product(x, weight, True, GELU)[-1],
    ]
    last = x[-1].float()
    expected = [F.layer_norm(last, (64,), scale, bias), F.gelu(weight.float() @ last)]
    assert_all_close(actual, expected, 1.5e-3)
