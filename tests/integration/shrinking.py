"""Small heads and small batches for real configs."""

import torch
from mmengine.structures import PixelData

SIZE = (128, 192)
# Wherever a head or a neck has one of these settings.
SMALL = dict(
    num_layers=2,
    num_blocks=1,
    num_csp_blocks=1,
    num_convs=1,
    stacked_convs=0,
    feedforward_channels=32,
    fc_out_channels=32,
    num_queries=20,
    num_dn_queries=10,
    max_per_img=10,
    max_per_image=10,
    score_thr=0.0,
    num=16,  # of the boxes that a sampler draws
    pretrained=None,
)


def _shrink(node):
    if isinstance(node, dict):
        node.update({key: value for key, value in SMALL.items() if key in node})
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _shrink(child)


def shrink_heads(cfg):
    _shrink(cfg.model)
    if cfg.default_scope == "mmseg":
        cfg.model.data_preprocessor.update(size=SIZE, size_divisor=None, test_cfg=None)
    else:
        cfg.model.data_preprocessor.batch_augments = None


def make_batch(cfg):
    labels = torch.randint(4, (2, 1, 4, 6)).repeat_interleave(32, 2).repeat_interleave(32, 3)
    if cfg.default_scope == "mmseg":
        from mmseg.structures import SegDataSample

        shapes = dict(ori_shape=SIZE, img_shape=SIZE, pad_shape=SIZE)
        samples = [SegDataSample(metainfo=shapes, gt_sem_seg=PixelData(data=x)) for x in labels]
        return dict(inputs=list(torch.randint(256, (2, 3, *SIZE))), data_samples=samples)

    from mmdet.testing import demo_mm_inputs

    masks = "Mask" in cfg.model.type
    batch = demo_mm_inputs(
        2, (3, *SIZE), [2, 3], 4, with_mask=masks, texts=[tuple("abcd")] * 2, custom_entities=True
    )
    for sample, label_map in zip(batch["data_samples"], labels, strict=True):
        sample.gt_sem_seg = PixelData(sem_seg=label_map + 79)
        del sample.ignored_instances
    return batch
