_base_ = "upernet_swin-t_160k_ade20k-512x512.py"

pretrained = "hf://facebook/dinov2-small"

model = dict(
    backbone=dict(
        _delete_=True,
        type="ViTBackbone",
        family="dinov2",
        arch="small",
        pyramid=True,
        drop_path_rate=0.1,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
    decode_head=dict(in_channels=[384] * 4),
    auxiliary_head=dict(in_channels=384),
)
optim_wrapper = dict(
    constructor="LayerDecayOptimWrapperConstructor",
    paramwise_cfg=dict(_delete_=True, decay_rate=0.8),
)
