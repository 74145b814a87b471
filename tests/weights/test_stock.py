"""To stock mmdet and mmseg, and from them in the middle of a run."""

import pytest
import torch
from mmdet.models.backbones import SwinTransformer as MMDetSwin
from mmseg.models.backbones import SwinTransformer as MMSegSwin
from mmseg.models.backbones import VisionTransformer

from tests.helpers import randomise
from tests.stack import Regressor, regression_runner
from tests.weights.common import SWIN, VIT, assert_same_maps, save, swin, under, vit
from vitswin_mm.cli import main

FAMILY = dict(patch_bias=True, final_norm=True, norm_cfg=dict(type="LN", eps=1e-6))


def convert(state, folder, *options):
    main(["convert", save(state, folder), str(folder / "stock.pth"), *options])
    return torch.load(folder / "stock.pth", weights_only=True)


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (swin, lambda: MMDetSwin(**SWIN)),
        (
            lambda: swin(use_abs_pos_embed=True, pretrain_img_size=(24, 32), window_size=4),
            lambda: MMSegSwin((24, 32), use_abs_pos_embed=True, **SWIN | dict(window_size=4)),
        ),
        (
            lambda: vit(pre_norm=True, num_fcs=3),
            lambda: VisionTransformer(**VIT, pre_norm=True, num_fcs=3),
        ),
        (lambda: vit(family="dinov2"), lambda: VisionTransformer(**VIT, **FAMILY)),
        (
            lambda: vit(family="vit", qkv_bias=False, with_cls_token=False),
            lambda: VisionTransformer(**VIT, **FAMILY, with_cls_token=False),
        ),
    ],
)
def test_stock_loads_a_converted_backbone_strictly(tmp_path, ours, theirs):
    ours, theirs = ours(), theirs()
    theirs.load_state_dict(convert(ours.state_dict(), tmp_path)["state_dict"])
    theirs.eval()
    assert_same_maps(ours, theirs, torch.randn(2, 3, 24, 32))


def test_every_backbone_is_converted_and_the_rest_kept(tmp_path):
    ours = torch.nn.ModuleDict(dict(student=Regressor(swin()), teacher=Regressor(swin())))
    meta = dict(dataset_meta=dict(classes=("cell",)), cfg="type='SwinBackbone'")
    converted = convert(dict(state_dict=ours.state_dict(), meta=meta), tmp_path)
    theirs = torch.nn.ModuleDict({name: Regressor(MMDetSwin(**SWIN)) for name in ours})
    theirs.load_state_dict(converted["state_dict"])
    theirs.eval()
    assert_same_maps(ours.teacher.backbone, theirs.teacher.backbone, torch.randn(1, 3, 20, 20))
    assert torch.equal(theirs.student.head.weight, ours.student.head.weight)
    assert converted["meta"] == dict(dataset_meta=dict(classes=("cell",)))


@pytest.mark.parametrize(
    "build, feature",
    [
        (lambda: swin(version=2), "SwinV2"),
        (lambda: swin(window_size=(3, 2)), "a window size for each stage"),
        (lambda: vit(family="dinov2_reg"), "register tokens"),
        (lambda: vit(family="dinov3", num_register_tokens=0), "rotary positions"),
        (lambda: vit(family="sam"), "relative positions"),
        (lambda: vit(act_cfg=dict(type="SwiGLU")), "SwiGLU"),
        (lambda: vit(pyramid=True), "pyramid=True"),
        (lambda: MMDetSwin(**SWIN), "holds no SwinBackbone or ViTBackbone"),
    ],
)
def test_what_stock_cannot_express_is_refused(tmp_path, build, feature):
    with pytest.raises(SystemExit, match=feature):
        convert(under("backbone.", build().state_dict()), tmp_path)
    assert not (tmp_path / "stock.pth").exists()


def test_convert_overwrites_only_when_asked(tmp_path):
    (tmp_path / "stock.pth").write_text("precious")
    with pytest.raises(SystemExit, match="stock.pth exists; pass --force"):
        convert(swin().state_dict(), tmp_path)
    assert (tmp_path / "stock.pth").read_text() == "precious"
    assert "norm0.weight" in convert(swin().state_dict(), tmp_path, "--force")["state_dict"]


@pytest.mark.parametrize("frozen_stages", [-1, 0])
@pytest.mark.parametrize(
    "constructor, paramwise_cfg",
    [
        ("DefaultOptimWrapperConstructor", None),
        ("MergedOptimWrapperConstructor", None),
        ("MergedOptimWrapperConstructor", dict(norm_decay_mult=0.0)),
    ],
)
def test_a_stock_run_resumes_here(tmp_path, constructor, paramwise_cfg, frozen_stages):
    size = SWIN | dict(embed_dims=16, drop_path_rate=0.0, frozen_stages=frozen_stages)
    # A large epsilon keeps Adam from magnifying the rounding in gradients that should be zero.
    optimizer = dict(type="AdamW", lr=1e-2, eps=1e-4, weight_decay=0.5)
    wrapper = dict(optimizer=optimizer, paramwise_cfg=paramwise_cfg)
    theirs = Regressor(randomise(MMDetSwin(**size)))
    regression_runner(theirs, tmp_path / "stock", 4, optim_wrapper=dict(wrapper)).train()

    ours = Regressor(swin(**size))
    resume = dict(load_from=str(tmp_path / "stock" / "iter_2.pth"), resume=True)
    wrapper["constructor"] = constructor
    regression_runner(ours, tmp_path / "ours", 4, optim_wrapper=wrapper, **resume).train()
    for actual, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
