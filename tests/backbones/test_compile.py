"""torch.compile needs few graphs for many sizes, and gradients can be made repeatable."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.helpers import assert_all_close, outputs_and_gradients, randomise
from vitswin_mm import SwinBackbone, ViTBackbone

SWIN = dict(embed_dims=16, depths=(2, 1), num_heads=(1, 2), drop_path_rate=0)
VIT = dict(embed_dims=32, num_layers=2, num_heads=2, img_size=64)
MODELS = {
    "swin": lambda **options: SwinBackbone(**SWIN, use_abs_pos_embed=True, **options),
    "vit": lambda **options: ViTBackbone(**VIT, family="dinov2", **options),
    "vitdet": lambda **options: ViTBackbone(
        **VIT,
        family="vitdet",
        window_size=3,
        global_indices=[1],
        pyramid=True,
        out_indices=1,
        **options,
    ),
}


def results(model, call, image):
    return outputs_and_gradients(call, [image], list(model.parameters()))


@pytest.fixture(autouse=True)
def no_graphs_yet():
    torch._dynamo.reset()


@pytest.mark.parametrize("name", MODELS)
def test_twenty_sizes_need_at_most_three_graphs(name, device):
    if name == "vitdet" and torch.__version__ < "2.8":
        pytest.skip("old torch guards on the remainders of its windows")
    model = randomise(MODELS[name]()).to(device)
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    for step in range(20):
        image = torch.randn(2, 3, 64 + 5 * step, 224 - 8 * step, device=device)
        assert_all_close(results(model, compiled, image), results(model, model, image), 1e-4)
    assert 1 <= counter.frame_count <= 3


def test_the_attention_kernel_stays_in_the_graph(device, kernels):
    model = randomise(MODELS["swin"](backend="triton")).to(device)
    counter = CompileCounterWithBackend("inductor" if device.type == "cuda" else "aot_eager")
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    image = torch.randn(1, 3, 20, 33, device=device)
    assert_all_close(results(model, compiled, image), results(model, model, image), 1e-4)
    assert "vitswin_mm.window_attention" in counter.graphs[0].code


@pytest.mark.parametrize("name", MODELS)
def test_deterministic_mode_repeats_gradients_bitwise(name, device, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    on_gpu = device.type == "cuda"
    model = randomise(MODELS[name]()).to(device)
    image = torch.randn(2, 3, *((500, 700) if on_gpu else (50, 70)), device=device)
    call = torch.autocast(device.type, torch.bfloat16, enabled=on_gpu)(model)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (results(model, call, image) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))
