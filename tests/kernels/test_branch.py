"""The fused norms, products and epilogues against their plain forms in float64."""

import copy

import pytest
import torch
from torch import nn

from tests.helpers import assert_all_close, outputs_and_gradients, randomise
from vitswin_mm.layers.norm import LayerNorm
from vitswin_mm.ops.branch import (
    Residual,
    linear_residual,
    merge_norm_linear,
    mlp_residual,
    norm_linear,
)
from vitswin_mm.ops.layer_norm import layer_norm


class Branches(nn.Module):
    """Every fused operator once, so that one comparison covers them all."""

    def __init__(self, channels, hidden, bias=True, scaled=False, drop_rate=0.0):
        super().__init__()
        self.norm1, self.norm2 = LayerNorm(channels, "torch"), LayerNorm(channels, "torch")
        self.first, self.fc1 = (nn.Linear(channels, hidden, bias) for _ in range(2))
        self.last, self.fc2 = (nn.Linear(hidden, channels, bias) for _ in range(2))
        self.gamma = nn.Parameter(torch.ones(channels)) if scaled else None
        self.act = nn.GELU()
        self.drop_rate = drop_rate

    def forward(self, x, backend):
        noise = torch.tensor([0.9, 0.1, 0.5], device=x.device) if self.drop_rate else None
        residual = Residual(self.norm2, None, self.gamma, self.drop_rate, noise)
        hidden, x = norm_linear(x, self.norm1, self.first, backend)
        x = linear_residual(hidden, self.last, x, residual, backend=backend)
        return mlp_residual(x, self.fc1, self.act, self.fc2, residual, backend=backend)


def compare(model, x, dtype, tolerance):
    def run(module, x, backend):
        def forward(x):
            with torch.autocast(x.device.type, dtype, enabled=dtype.itemsize == 2):
                return module(x, backend)

        trained = [p for p in module.parameters() if p.requires_grad]
        return outputs_and_gradients(forward, [x], trained)

    actual = run(model, x, "triton")
    assert_all_close(actual, run(copy.deepcopy(model).double(), x.double(), "torch"), tolerance)
    return actual[0]


@pytest.mark.parametrize(
    ("tokens", "channels", "hidden", "options"),
    [
        (50, 96, 160, dict(drop_rate=0.25)),
        (20, 200, 136, dict(drop_rate=0.25)),
        (1, 24, 40, dict(bias=False)),
        (45, 20, 50, dict(scaled=True, drop_rate=0.25)),
        (3, 784, 800, dict(scaled=True)),
        (2, 784, 800, dict(drop_rate=0.25)),
        (23, 392, 400, dict(scaled=True, drop_rate=0.25)),
    ],
)
def test_equals_float64(tokens, channels, hidden, options, dtype, tolerance, device):
    model = randomise(Branches(channels, hidden, **options)).to(device)
    out = compare(model, torch.randn(3, tokens, channels, device=device), dtype, tolerance)
    assert out.dtype == torch.float32


def test_the_residual_stream_keeps_its_dtype(dtype, tolerance, device):
    model = randomise(Branches(32, 64, drop_rate=0.25)).to(device)
    x = torch.randn(3, 4, 5, 32, device=device).to(dtype).transpose(1, 2)
    assert compare(model, x, dtype, tolerance).dtype == dtype


@pytest.mark.parametrize("frozen", ["weight", "bias", "norm", "fc2"])
def test_frozen_parameters_leave_the_other_gradients_right(frozen, device):
    model = randomise(Branches(32, 64, scaled=True)).to(device)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(frozen not in name)
    compare(model, torch.randn(3, 5, 32, device=device), torch.float32, 3e-6)


@pytest.mark.parametrize("name", ["norm1", "first", "last", "norm2", "fc1", "act", "fc2"])
def test_hooks_still_run(name, device):
    model = randomise(Branches(32, 64)).to(device)
    getattr(model, name).register_forward_hook(lambda module, args, out: out * 0.5)
    compare(model, torch.randn(3, 5, 32, device=device), torch.float32, 3e-6)


def test_inference_equals_training(dtype, device):
    model = randomise(Branches(32, 64, scaled=True)).to(device, dtype)
    x = torch.randn(3, 5, 32, device=device, dtype=dtype)
    with torch.inference_mode():
        inferred = model(x, "triton")
    assert torch.equal(inferred, model(x, "triton"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("channels", [96, 192, 384, 768, 1536])
def test_many_rows(channels, dtype, tolerance):
    model = randomise(Branches(channels, 4 * channels, drop_rate=0.25)).cuda()
    compare(model, torch.randn(3, 1_000_000 // channels, channels, device="cuda"), dtype, tolerance)


class Merging(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm, self.linear = LayerNorm(4 * channels, "torch"), nn.Linear(4 * channels, 24)

    def forward(self, x, backend):
        return merge_norm_linear(x, 2, self.norm, self.linear, backend)


@pytest.mark.parametrize("shape", [(2, 5, 7, 96), (3, 6, 9, 5), (1, 1, 1, 16), (2, 3, 4, 768)])
@pytest.mark.parametrize("is_half_stream", [False, True])
def test_merging_equals_float64(shape, is_half_stream, dtype, tolerance, device):
    x = torch.randn(shape, device=device).transpose(1, 2) + 1
    model = randomise(Merging(shape[-1])).to(device)
    compare(model, x.to(dtype) if is_half_stream else x, dtype, tolerance)


@pytest.mark.parametrize("name", ["norm", "linear"])
def test_hooks_still_run_in_merging(name, device):
    model = randomise(Merging(8)).to(device)
    getattr(model, name).register_forward_hook(lambda module, args, out: out * 0.5)
    compare(model, torch.randn(2, 3, 5, 8, device=device), torch.float32, 3e-6)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("shape", [(2, 7, 9, 96), (3, 1, 1, 5), (1, 2, 3, 3072)])
def test_layer_norm_equals_float64(shape, channels_first, dtype, tolerance, device):
    x = (torch.randn(shape, device=device) + 3).to(dtype)
    inputs = [x, *torch.randn(2, shape[-1], device=device).to(dtype)]

    def run(inputs, backend):
        return outputs_and_gradients(
            lambda *args: layer_norm(*args, 1e-3, channels_first, backend), inputs
        )

    actual = run(inputs, "triton")
    assert actual[0].is_contiguous()
    assert_all_close(actual, run([x.double() for x in inputs], "torch"), tolerance)
