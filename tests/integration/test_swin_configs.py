"""The shipped Swin configs."""

import copy
import types

import pytest
import timm
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import HOOKS, MODELS, DefaultScope

from tests.integration.shrinking import make_batch, shrink_heads
from tests.stack import ROOT, build_model, read_config

CONFIGS = sorted(file.relative_to(ROOT).as_posix() for file in ROOT.glob("configs/*/*_swin-*.py"))


@pytest.mark.parametrize("name", CONFIGS)
def test_backbone_fits_its_weights_and_what_follows_it(name):
    model = read_config(name).model
    weights = model.backbone.init_cfg.checkpoint.removeprefix("hf://timm/")
    assert weights in timm.list_pretrained("swin*")
    with torch.device("meta"):
        backbone, source = MODELS.build(model.backbone), timm.create_model(weights)
    assert backbone.depths == tuple(len(stage.blocks) for stage in source.layers)
    assert backbone.embed_dims == source.embed_dim
    assert backbone.window_sizes[0] == source.layers[0].blocks[0].window_size[0]

    follower = model.get("neck") or model.get("decode_head") or model.panoptic_head
    assert tuple(follower.in_channels) == backbone.out_channels
    if head := model.get("auxiliary_head"):
        assert head.in_channels == backbone.out_channels[head.in_index]


def shrunk_model(name, device):
    cfg = read_config(name)
    shrink_heads(cfg)
    cfg.model.backbone.update(depths=(2, 2, 2, 2), drop_path_rate=0.0, init_cfg=None)
    model = revert_sync_batchnorm(build_model(cfg)).to(device)
    model.init_weights()
    if hook := cfg.default_hooks.get("float32_boxes"):
        HOOKS.build(hook).before_train(types.SimpleNamespace(model=model))
    return cfg, model


@pytest.mark.parametrize("name", [name for name in CONFIGS if "swin-t" in name])
def test_takes_a_training_step_and_predicts(name, device):
    cfg, model = shrunk_model(name, device)
    batch = make_batch(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
        assert len(wrapper.optimizer.param_groups) <= 4
        assert model.train_step(copy.deepcopy(batch), wrapper)["loss"].isfinite()
        with torch.no_grad():
            assert len(model.eval().test_step(batch)) == 2
    for parameter in model.backbone.parameters():
        assert parameter.isfinite().all() and wrapper.optimizer.state[parameter]["exp_avg"].any()


def test_boxes_stay_in_fp32_under_bf16(device):
    cfg, model = shrunk_model("configs/mmdet/mask-rcnn_swin-t_fpn_1x_coco.py", device)
    dtypes = {}
    model.neck.register_forward_hook(lambda _, inputs, maps: dtypes.update(maps=maps[0].dtype))
    model.roi_head.bbox_roi_extractor.roi_layers[0].register_forward_pre_hook(
        lambda _, inputs: dtypes.update(rois=inputs[1].dtype)
    )
    with torch.autocast(device.type, torch.bfloat16):
        losses = model(**model.data_preprocessor(make_batch(cfg), training=True), mode="loss")
    assert dtypes == dict(maps=torch.bfloat16, rois=torch.float32)
    assert model.parse_losses(losses)[0].isfinite()
