"""ViTBackbone against mmseg's VisionTransformer."""

import inspect

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.helpers import randomise, relative_error
from vitswin_mm import ViTBackbone

SMALL = dict(img_size=(32, 48), patch_size=8, embed_dims=32, num_layers=3, num_heads=2)


def stock_vit(**options):
    from mmengine.registry import DefaultScope
    from mmseg.models import VisionTransformer

    with DefaultScope.overwrite_default_scope("mmseg"):
        return VisionTransformer(**options)


def make_pair(device, **options):
    """Copies the weights by position, which is also how optimizer state resumes."""
    stock = randomise(stock_vit(**SMALL | options)).to(device)
    ours = ViTBackbone(**SMALL | options).to(device)
    for target, source in zip(ours.parameters(), stock.parameters(), strict=True):
        assert target.shape == source.shape
        target.data.copy_(source)
    return ours, stock


def assert_same_function(ours, stock, image):
    results = []
    for model in (ours, stock):
        inputs = image.clone().requires_grad_()
        torch.manual_seed(1)
        outputs = model(inputs)
        leaves = tree_leaves(outputs)
        torch.manual_seed(2)
        sum((each * torch.randn(each.shape).to(each)).sum() for each in leaves).backward()
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
        results.append(([type(each) for each in outputs], [*leaves, inputs.grad, *gradients]))
    assert results[0][0] == results[1][0]
    for actual, expected in zip(results[0][1], results[1][1], strict=True):
        assert relative_error(actual, expected) < 2e-5


def test_takes_the_stock_arguments_in_order():
    from mmseg.models import VisionTransformer

    stock = list(inspect.signature(VisionTransformer).parameters)
    assert list(inspect.signature(ViTBackbone).parameters)[: len(stock)] == stock


def test_default_model_has_the_stock_shapes():
    with torch.device("meta"):
        ours = ViTBackbone()
    assert [p.shape for p in ours.parameters()] == [p.shape for p in stock_vit().parameters()]
    assert ours.num_heads == 12


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(img_size=(32,)),
        dict(img_size=37),
        dict(patch_pad="same"),
        dict(patch_pad=0),
        dict(patch_pad=3),
        dict(patch_pad=(1, 5)),
        dict(in_channels=5),
        dict(mlp_ratio=2),
        dict(out_origin=True, out_indices=(0, 2)),
        dict(out_indices=(2, 0, 0)),
        dict(out_indices=1, final_norm=True),
        dict(out_indices=[0, 1, 2], final_norm=True, output_cls_token=True),
        dict(qkv_bias=False),
        dict(with_cls_token=False, out_origin=True, final_norm=True),
        dict(norm_cfg=dict(type="LN", eps=0.1), final_norm=True, norm_eval=True),
        dict(act_cfg=dict(type="ReLU")),
        dict(act_cfg=dict(type="QuickGELU"), pre_norm=True, out_origin=True, output_cls_token=True),
        dict(patch_norm=True, patch_bias=True),
        dict(interpolate_mode="bilinear"),
        dict(num_fcs=4),
        dict(with_cp=True),
    ],
    ids=str,
)
def test_argument(options, device):
    image = torch.randn(2, options.get("in_channels", 3), 43, 35, device=device)
    assert_same_function(*make_pair(device, **options), image)


@pytest.mark.parametrize("size", [(32, 48), (1, 1), (8, 100), (65, 7)])
def test_size(size, device):
    assert_same_function(*make_pair(device), torch.randn(2, 3, *size, device=device))


@pytest.mark.parametrize(
    "kept", [["pos_embed"], [], ["layers.1", "cls_token"], ["ln1"], ["ffn", "in_proj", "ln_pre"]]
)
def test_frozen_exclude(kept):
    ours, stock = make_pair("cpu", frozen_exclude=kept, pre_norm=True, final_norm=True)
    trainable = [p.requires_grad for p in stock.parameters()]
    assert [p.requires_grad for p in ours.train().parameters()] == trainable


@pytest.mark.parametrize("rate", ["drop_rate", "attn_drop_rate", "drop_path_rate"])
def test_dropout_has_the_stock_strength(rate, device):
    image = torch.randn(1, 3, 16, 16, device=device)
    spreads = []
    for model in make_pair(device, **{rate: 0.3}):
        with torch.no_grad():
            (noisy,) = model(image.expand(4000, -1, -1, -1))
            model.eval()
            (clean,) = model(image)
        spreads.append((noisy - clean).square().mean().item())
    assert spreads[0] == pytest.approx(spreads[1], rel=0.1)


def test_resamples_a_grid_with_the_same_token_count():
    """Stock skips the resampling here, so it is given positions that are already resampled."""
    ours, stock = make_pair("cpu", img_size=32)
    stock.pos_embed.data = stock.resize_pos_embed(stock.pos_embed, (2, 8), (4, 4), "bicubic")
    image = torch.randn(1, 3, 16, 64)
    assert relative_error(ours(image)[0], stock(image)[0]) < 1e-5
