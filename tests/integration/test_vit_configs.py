"""The shipped ViT configs, with four blocks and narrow heads, learn and predict."""

import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from tests.stack import build_model, read_config

SHORT = {"model.backbone.num_layers": 4, "model.backbone.init_cfg": None}
DETECTOR = SHORT | {
    "model.train_cfg.rcnn.sampler.num": 4,
    "model.test_cfg.rpn.max_per_img": 4,
    "model.test_cfg.rcnn.score_thr": 0.0,
    "model.test_cfg.rcnn.max_per_img": 4,
    "model.data_preprocessor.batch_augments": None,
}
SEGMENTOR = SHORT | {
    "model.backbone.out_indices": (0, 1, 2, 3),
    "model.decode_head.channels": 16,
    "model.data_preprocessor.size": (64, 64),
}
HEIGHT, WIDTH = 45, 61


def detection_batch():
    from mmdet.testing import demo_mm_inputs

    return demo_mm_inputs(2, [[3, HEIGHT, WIDTH]] * 2, num_items=[2, 1], with_mask=True)


def segmentation_batch():
    from mmengine.structures import PixelData
    from mmseg.structures import SegDataSample

    labels = PixelData(data=torch.randint(2, (1, HEIGHT, WIDTH)))
    shapes = dict(ori_shape=(HEIGHT, WIDTH), img_shape=(HEIGHT, WIDTH))
    return dict(
        inputs=list(torch.randint(256, (2, 3, HEIGHT, WIDTH))),
        data_samples=[SegDataSample(gt_sem_seg=labels.clone(), metainfo=shapes) for _ in range(2)],
    )


@pytest.mark.parametrize(
    "name",
    [
        "mmdet/mask-rcnn_vitdet-b_sfp_lsj-100e_coco",
        "mmdet/mask-rcnn_dinov2-s_sfp_1x_coco",
        "mmseg/upernet_vit-b_160k_ade20k-512x512",
        "mmseg/upernet_dinov2-s_160k_ade20k-512x512",
    ],
)
def test_trains_and_predicts(name, device):
    cfg = read_config(f"configs/{name}.py")
    detects = cfg.default_scope == "mmdet"
    cfg.merge_from_dict(DETECTOR if detects else SEGMENTOR)
    make_batch = detection_batch if detects else segmentation_batch
    if detects:
        del cfg.optim_wrapper["type"]  # Mixed precision needs the hooks of a Runner.
    model = revert_sync_batchnorm(build_model(cfg)).to(device)
    model.backbone.init_weights()
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
    before = [parameter.detach().clone() for parameter in model.backbone.parameters()]
    for _ in range(2):
        assert model.train_step(make_batch(), optimizer)["loss"].isfinite()
    for (key, parameter), old in zip(model.backbone.named_parameters(), before, strict=True):
        assert not torch.equal(parameter, old), key

    with torch.no_grad():
        prediction, _ = model.eval().test_step(make_batch())
    if detects:
        assert prediction.pred_instances.masks.shape[0] == 4
    else:
        assert prediction.pred_sem_seg.data.shape == (1, HEIGHT, WIDTH)
