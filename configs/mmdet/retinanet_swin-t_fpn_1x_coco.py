_base_ = "mmdet::swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py"

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/swin_tiny_patch4_window7_224.ms_in1k"

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinBackbone",
        arch="tiny",
        out_indices=(1, 2, 3),
        drop_path_rate=0.2,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
)
# The stock config trains with SGD; this is the AdamW recipe of Mask R-CNN with Swin.
optim_wrapper = dict(
    _delete_=True,
    type="MixedPrecisionOptimWrapper",
    constructor="MergedOptimWrapperConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(
        norm_decay_mult=0.0,
        custom_keys=dict(relative_position_bias_table=dict(decay_mult=0.0)),
    ),
)
default_hooks = dict(float32_boxes=dict(type="Float32BoxesHook"))
