"""A small UPerNet, trained from scratch on the images in ./shapes."""

_base_ = "../../configs/mmseg/upernet_swin-t_160k_ade20k-512x512.py"

model = dict(
    data_preprocessor=dict(size=(128, 128)),
    backbone=dict(
        embed_dims=32,
        depths=(2, 2, 2),
        num_heads=(1, 2, 4),
        window_size=4,
        drop_path_rate=0.0,
        init_cfg=None,
    ),
    decode_head=dict(
        in_channels=[32, 64, 128],
        in_index=[0, 1, 2],
        channels=48,
        num_classes=4,
        # In so narrow a head, ReLU can go dead on every pixel of a class.
        act_cfg=dict(type="LeakyReLU", negative_slope=0.1),
    ),
    auxiliary_head=None,
)

shapes = dict(
    type="BaseSegDataset",
    data_root="shapes",
    img_suffix=".png",
    metainfo=dict(
        classes=("background", "disc", "square", "triangle"),
        palette=[(0, 0, 0), (255, 220, 0), (255, 0, 255), (0, 255, 255)],
    ),
    pipeline=[
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations"),
        dict(type="PackSegInputs"),
    ],
)
loading = dict(batch_size=8, num_workers=0, persistent_workers=False)
train_dataloader = dict(
    loading,
    dataset=dict(shapes, data_prefix=dict(img_path="images/train", seg_map_path="masks/train")),
)
val_dataloader = test_dataloader = dict(
    loading,
    dataset=dict(shapes, data_prefix=dict(img_path="images/val", seg_map_path="masks/val")),
)

train_cfg = dict(max_iters=400, val_interval=400)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", T_max=400, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=200, max_keep_ckpts=1))
randomness = dict(seed=0)
