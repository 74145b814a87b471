"""LoRA from a config: it starts from the loaded weights, trains alone, and merges back."""

import pytest
import torch
from mmengine.registry import MODELS
from mmengine.runner import load_checkpoint

from tests.helpers import assert_all_close, outputs_and_gradients, randomise
from vitswin_mm.weights.stock import to_stock

pytest.importorskip("peft")

LORA = dict(r=2, lora_alpha=6, target_modules=["qkv", "fc2"])
SWIN = dict(embed_dims=16, depths=(2, 1), num_heads=(1, 2), drop_path_rate=0, out_indices=(0, 1))
CONFIGS = {
    "swin": dict(type="SwinBackbone", **SWIN),
    "vit": dict(type="ViTBackbone", embed_dims=16, num_layers=2, num_heads=2, img_size=32),
}


@pytest.fixture(params=CONFIGS)
def build(request):
    return lambda **options: MODELS.build(CONFIGS[request.param] | options)


@pytest.fixture
def image():
    return torch.randn(2, 3, 30, 41)


@pytest.mark.parametrize("route", ["init_cfg", "load_from"])
def test_starts_as_the_pretrained_backbone_and_trains_only_adapters(route, build, image, tmp_path):
    plain, path = randomise(build()), str(tmp_path / "plain.pth")
    torch.save(plain.state_dict(), path)
    model = build(lora=LORA, pretrained=path if route == "init_cfg" else None)
    trained = [p for p in model.parameters() if p.requires_grad]
    model.init_weights()
    if route == "load_from":
        load_checkpoint(model, path, strict=True)
    assert_all_close(model.train()(image), plain(image), 1e-6)

    sum(x.sin().sum() for x in model(image)).backward()
    named = dict(model.named_parameters())
    assert [p.grad is not None for p in named.values()] == ["lora_" in name for name in named]
    assert all(p.grad is not None for p in trained)


@pytest.mark.parametrize("options", [None, LORA, LORA | dict(lora_alpha=1), dict(r=2)], ids=str)
def test_a_checkpoint_gives_the_same_function_with_any_adapters(options, build, image):
    model, other = randomise(build(lora=LORA)), build(lora=options)
    other.load_state_dict(model.state_dict())
    assert_all_close(other(image), model(image), 1e-5)


def test_merging_gives_plain_weights(build, image, tmp_path):
    model = randomise(build(lora=LORA | dict(use_rslora=True)))
    expected = model(image)
    torch.save(model.state_dict(), tmp_path / "lora.pth")
    for merged in (type(model).from_pretrained(tmp_path / "lora.pth"), model.merge_lora()):
        assert merged.state_dict().keys() == build().state_dict().keys()
        assert_all_close(merged(image), expected, 1e-5)


def test_converts_for_stock(image):
    stock = pytest.importorskip("mmdet.models").SwinTransformer(**SWIN)
    model = randomise(MODELS.build(CONFIGS["swin"] | dict(lora=LORA)))
    stock.load_state_dict(to_stock(model.state_dict()))
    assert_all_close(stock(image), model(image), 1e-5)


def test_keeps_the_kernels(device, kernels):
    plain, fused = (
        MODELS.build(CONFIGS["swin"] | dict(lora=LORA | dict(lora_alpha=1), backend=backend)).to(
            device
        )
        for backend in ("torch", "triton")
    )
    fused.load_state_dict(randomise(plain).state_dict())
    image = torch.randn(1, 3, 20, 31, device=device)
    actual, expected = (
        outputs_and_gradients(model, [x], [p for p in model.parameters() if p.requires_grad])
        for model, x in [(fused, image), (plain.double(), image.double())]
    )
    assert_all_close(actual, expected, 2e-5)


def test_refuses_what_depends_on_the_base_weights(build):
    with pytest.raises(TypeError, match="use_dora"):
        build(lora=dict(use_dora=True))
    with pytest.raises(ValueError, match="patch_embed.projection"):
        build(lora=dict(target_modules=["projection"]))


def test_every_target_must_name_a_layer(build):
    assert build(lora=dict(target_modules="qkv")).state_dict().keys() == (
        build(lora={}).state_dict().keys()
    )
    with pytest.raises(ValueError, match="'prj'"):
        build(lora=dict(target_modules=["qkv", "prj"]))


def test_channels_beyond_rgb_are_learned_or_reported(build):
    weights = randomise(build()).state_dict()
    model, frozen = build(lora=LORA, in_channels=4), build(frozen_stages=0, in_channels=4)
    for each in (model, frozen):
        each.load_state_dict(weights)
    sum(x.sin().sum() for x in model.train()(torch.randn(1, 4, 32, 32))).backward()
    assert model.patch_embed.projection.weight.grad[:, 3].any()
    assert not model.load_report.warnings
    assert "the stem is frozen" in str(frozen.load_report)
