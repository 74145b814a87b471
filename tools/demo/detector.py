"""A small RetinaNet, trained from scratch on the images in ./shapes."""

_base_ = "../../configs/mmdet/retinanet_swin-t_fpn_1x_coco.py"

model = dict(
    backbone=dict(
        embed_dims=32,
        depths=(2, 2, 2),
        num_heads=(1, 2, 4),
        window_size=4,
        out_indices=(1, 2),
        drop_path_rate=0.0,
        init_cfg=None,
    ),
    neck=dict(in_channels=[64, 128], out_channels=48, num_outs=2),
    bbox_head=dict(
        num_classes=3,
        in_channels=48,
        feat_channels=48,
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        anchor_generator=dict(
            octave_base_scale=3, scales_per_octave=2, ratios=[1], strides=[8, 16]
        ),
    ),
)

shapes = dict(
    data_root="shapes",
    metainfo=dict(
        classes=("disc", "square", "triangle"),
        palette=[(255, 220, 0), (255, 0, 255), (0, 255, 255)],
    ),
    pipeline=[
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations"),
        dict(type="Resize", scale=(128, 128), keep_ratio=True),
        dict(type="PackDetInputs"),
    ],
)
loading = dict(batch_size=8, num_workers=0, persistent_workers=False)
train_dataloader = dict(
    loading, dataset=dict(shapes, ann_file="train.json", data_prefix=dict(img="images/train"))
)
val_dataloader = test_dataloader = dict(
    loading, dataset=dict(shapes, ann_file="val.json", data_prefix=dict(img="images/val"))
)
val_evaluator = test_evaluator = dict(ann_file="shapes/val.json", classwise=True)

train_cfg = dict(max_epochs=5, val_interval=5)
optim_wrapper = dict(optimizer=dict(lr=2e-3), clip_grad=dict(max_norm=1))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", T_max=5, end=5, convert_to_iter_based=True),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
randomness = dict(seed=0)
