"""Faster R-CNN with Swin-T on BCCD. bccd.py fills in the paths."""

_base_ = "../../configs/mmdet/mask-rcnn_swin-t_fpn_1x_coco.py"

model = dict(
    type="FasterRCNN",
    backbone=dict(drop_path_rate=0.1),
    roi_head=dict(bbox_head=dict(num_classes=3), mask_roi_extractor=None, mask_head=None),
)

metainfo = dict(
    classes=("RBC", "WBC", "Platelets"), palette=[(220, 40, 40), (40, 80, 220), (40, 180, 60)]
)
load_image = dict(type="LoadImageFromFile")
load_boxes = dict(type="LoadAnnotations", with_bbox=True)
resize = dict(type="Resize", scale=(640, 480), keep_ratio=True)
flip = dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"])
pack = dict(type="PackDetInputs")
train_dataloader = dict(
    batch_size=4,
    num_workers=4,
    dataset=dict(
        metainfo=metainfo,
        ann_file="train.json",
        data_prefix=dict(img="images/"),
        pipeline=[load_image, load_boxes, resize, flip, pack],
    ),
)
val_dataloader = test_dataloader = dict(
    batch_size=4,
    dataset=dict(
        metainfo=metainfo,
        ann_file="val.json",
        data_prefix=dict(img="images/"),
        pipeline=[load_image, resize, load_boxes, pack],
    ),
)
val_evaluator = test_evaluator = dict(metric="bbox", classwise=True)

epochs = 10
train_cfg = dict(max_epochs=epochs, val_interval=epochs)
optim_wrapper = dict(optimizer=dict(lr=2e-4), clip_grad=dict(max_norm=10))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=40),
    dict(type="CosineAnnealingLR", T_max=epochs, end=epochs, convert_to_iter_based=True),
]
default_hooks = dict(checkpoint=dict(interval=epochs // 2))
randomness = dict(seed=0)
