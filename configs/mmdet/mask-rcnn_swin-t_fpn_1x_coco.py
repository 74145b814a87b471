_base_ = "mmdet::swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py"

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/swin_tiny_patch4_window7_224.ms_in1k"

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinBackbone",
        arch="tiny",
        drop_path_rate=0.2,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
)
optim_wrapper = dict(
    type="MixedPrecisionOptimWrapper",
    constructor="MergedOptimWrapperConstructor",
    optimizer=dict(fused=True),
)
default_hooks = dict(float32_boxes=dict(type="Float32BoxesHook"))
