"""Every way of naming weights in a real detector and segmentor gives the same backbone."""

import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner
from safetensors.torch import save_file

from tests.helpers import randomise
from tests.stack import build_model, read_config
from tests.weights.common import (
    FIXTURES,
    assert_close,
    assert_same_state,
    save,
    snapshot,
    swin,
    under,
    vit,
)
from vitswin_mm import SwinBackbone
from vitswin_mm.cli import main

RECORDED = torch.load(FIXTURES / "microsoft_swin.pth", weights_only=True)
BACKBONE = dict(embed_dims=4, depths=(2, 2), num_heads=(1, 2), window_size=3, patch_size=2)
BACKBONE |= dict(strides=(2, 2), out_indices=(0, 1), use_abs_pos_embed=True, pretrain_img_size=24)


def small_config(library, backbone_type="SwinBackbone"):
    if library == "mmdet":
        cfg = read_config("configs/mmdet/retinanet_swin-t_fpn_1x_coco.py")
        cfg.model.neck.update(in_channels=[4, 8], out_channels=8, start_level=0)
        cfg.model.bbox_head.update(in_channels=8, feat_channels=8, stacked_convs=1, num_classes=2)
    else:
        cfg = read_config("configs/mmseg/upernet_swin-t_160k_ade20k-512x512.py")
        cfg.model.decode_head.update(in_channels=[4, 8], in_index=[0, 1], channels=8)
        cfg.model.auxiliary_head = None
    cfg.model.backbone = dict(BACKBONE, type=backbone_type)
    return cfg


def init_api(library):
    if library == "mmdet":
        from mmdet.apis import init_detector

        return lambda cfg, file: init_detector(cfg, file, palette="coco", device="cpu")
    from mmseg.apis import init_model

    return lambda cfg, file: init_model(cfg, file, device="cpu")


def assert_is_recorded(backbone):
    assert_close(backbone.eval()(RECORDED["image"])[-1], RECORDED["output"])


@pytest.mark.parametrize("route", ["init_cfg", "pretrained", "model", "load_from", "inference"])
@pytest.mark.parametrize("library", ["mmdet", "mmseg"])
def test_a_whole_model_from_the_swin_authors(tmp_path, library, route):
    cfg = small_config(library)
    heads = randomise(build_model(cfg)).state_dict()
    heads = {key: tensor for key, tensor in heads.items() if not key.startswith("backbone.")}
    whole = heads | under("backbone.", RECORDED["state_dict"])
    file = save(dict(state_dict=whole, meta={}), tmp_path)
    if route == "inference":
        model = init_api(library)(cfg, file)
    elif route == "load_from":
        model = build_model(cfg)
        Runner(model, str(tmp_path), load_from=file, log_level="ERROR").load_or_resume()
    else:
        pretrained = dict(type="Pretrained", checkpoint=file)
        if route == "model":
            cfg.model.init_cfg = pretrained
        else:
            cfg.model.backbone[route] = pretrained if route == "init_cfg" else file
        model = build_model(cfg)
        model.init_weights()
    assert_is_recorded(model.backbone)
    if route not in ("init_cfg", "pretrained"):
        torch.testing.assert_close({key: model.state_dict()[key] for key in heads}, heads)


def test_mmsegs_model_level_pretrained():
    cfg = small_config("mmseg")
    cfg.model.pretrained = str(FIXTURES / "microsoft_swin.pth")
    model = build_model(cfg)
    model.init_weights()
    assert_is_recorded(model.backbone)


@pytest.mark.parametrize("source", ["swin.pth", "model.safetensors", ""])
def test_load_from_takes_a_backbone_alone(tmp_path, source):
    save({"model": RECORDED["state_dict"]}, tmp_path, "swin.pth")
    save_file(RECORDED["state_dict"], tmp_path / "model.safetensors")
    model = build_model(small_config("mmdet"))
    neck = snapshot(model.neck)
    Runner(
        model, str(tmp_path), load_from=str(tmp_path / source), log_level="ERROR"
    ).load_or_resume()
    assert_is_recorded(model.backbone)
    assert_same_state(model.neck, neck)


def test_load_from_of_another_architecture_changes_nothing(tmp_path):
    cfg = small_config("mmdet")
    model = build_model(cfg)
    before = snapshot(model)
    cfg.model.backbone.depths = (2, 1)
    file = save(dict(state_dict=randomise(build_model(cfg)).state_dict()), tmp_path)
    with pytest.raises(ValueError, match="depths 2-1.*depths 2-2"):
        Runner(model, str(tmp_path), load_from=file, log_level="ERROR").load_or_resume()
    assert_same_state(model, before)


@pytest.mark.parametrize("library", ["mmdet", "mmseg"])
def test_converted_model_predicts_the_same_in_stock(tmp_path, library):
    ours = revert_sync_batchnorm(randomise(build_model(small_config(library)))).eval()
    main(["convert", save(dict(state_dict=ours.state_dict()), tmp_path), str(tmp_path / "out.pth")])
    theirs = revert_sync_batchnorm(build_model(small_config(library, "SwinTransformer"))).eval()
    theirs.load_state_dict(torch.load(tmp_path / "out.pth", weights_only=True)["state_dict"])
    image = torch.randn(1, 3, 24, 24)
    torch.testing.assert_close(ours(image, None), theirs(image, None), rtol=1e-4, atol=1e-4)


def test_inferencer_reads_a_foreign_safetensors_file(tmp_path):
    from mmdet.apis import DetInferencer

    save_file(under("backbone.", RECORDED["state_dict"]), tmp_path / "detector.safetensors")
    weights = str(tmp_path / "detector.safetensors")
    inferencer = DetInferencer(small_config("mmdet"), weights, "cpu", show_progress=False)
    assert_is_recorded(inferencer.model.backbone)


class TestInitCfg:
    def test_without_a_type_as_mmdet_allows(self, tmp_path):
        state = swin().state_dict()
        ours = swin(init_cfg=dict(checkpoint=save(state, tmp_path)))
        ours.init_weights()
        assert_same_state(ours, state)

    def test_pretrained_comes_last_in_a_list(self, tmp_path):
        state = swin(out_indices=(1,)).state_dict()
        constant = dict(type="Constant", layer="LayerNorm", val=3.0)
        ours = swin(init_cfg=[dict(type="Pretrained", checkpoint=save(state, tmp_path)), constant])
        ours.init_weights()
        assert torch.equal(ours.norm1.weight, state["norm1.weight"])
        assert ours.norm0.weight.eq(3).all()

    def test_the_part_that_san_asks_for(self, tmp_path):
        state = vit().state_dict()
        whole = under("image_encoder.", state) | under("side_network.", vit().state_dict())
        ours = vit(init_cfg=dict(type="Pretrained_Part", checkpoint=save(whole, tmp_path)))
        ours.init_weights()
        assert_same_state(ours, state)

    def test_a_misspelt_option_is_named(self):
        ours = swin(init_cfg=dict(type="Pretrained", checkpoint="unread.pth", band="BGR"))
        with pytest.raises(TypeError, match="band"):
            ours.init_weights()

    def test_from_pretrained_survives_a_models_init_weights(self):
        ours = SwinBackbone.from_pretrained(FIXTURES / "microsoft_swin.pth")
        ours.init_weights()
        assert_is_recorded(ours)
