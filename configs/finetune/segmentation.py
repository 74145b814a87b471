"""UPerNet, as `vitswin-mm finetune` trains it. The config that it writes adds data and backbone."""

default_scope = "mmseg"
custom_imports = dict(imports=["vitswin_mm"])

model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    decode_head=dict(
        type="UPerHead",
        in_index=[0, 1, 2, 3],
        channels=128,
        norm_cfg=dict(type="GN", num_groups=16),  # Works with any batch size.
        loss_decode=[
            dict(type="CrossEntropyLoss", avg_non_ignore=True),
            # A smooth form of IoU, in which a rare class counts as much as the background.
            dict(type="LovaszLoss", reduction="none"),
        ],
    ),
    test_cfg=dict(mode="whole"),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomResize", ratio_range=(0.7, 1.3), keep_ratio=True),
    dict(type="RandomCrop"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PhotoMetricDistortion", brightness_delta=16, contrast_range=(0.7, 1.3), hue_delta=9),
    dict(type="PackSegInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", keep_ratio=True),
    dict(type="LoadAnnotations"),
    dict(type="PackSegInputs"),
]
# The lists name each image with its own extension.
train_dataloader = dict(
    sampler=dict(type="InfiniteSampler"), dataset=dict(type="BaseSegDataset", img_suffix="")
)
val_dataloader = test_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="BaseSegDataset", img_suffix=""),
)
val_evaluator = test_evaluator = dict(type="IoUMetric")

optim_wrapper = dict(
    type="MixedPrecisionOptimWrapper",
    constructor="MergedOptimWrapperConstructor",
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2))),
    clip_grad=dict(max_norm=1),
)
train_cfg = dict(type="IterBasedTrainLoop")
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
log_processor = dict(by_epoch=False)
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=1000, max_keep_ckpts=1),
    visualization=dict(type="SegVisualizationHook"),
)
visualizer = dict(type="SegLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], alpha=0.4)
