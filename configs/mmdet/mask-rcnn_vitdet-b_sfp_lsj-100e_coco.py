_base_ = [
    "mmdet::_base_/models/mask-rcnn_r50_fpn.py",
    "mmdet::common/lsj-100e_coco-instance.py",
]

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/vit_base_patch16_224.mae"

head_norm = dict(type="LayerNorm2d", eps=1e-6)
model = dict(
    # One size for every step: the global blocks' relative positions are stored for it.
    data_preprocessor=dict(
        batch_augments=[dict(type="BatchFixedSizePad", size=_base_.image_size, pad_mask=True)]
    ),
    backbone=dict(
        _delete_=True,
        type="ViTBackbone",
        family="vitdet",
        arch="base",
        drop_path_rate=0.1,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
    neck=dict(_delete_=True, type="SimpleFeaturePyramid", in_channels=768, num_outs=5),
    rpn_head=dict(num_convs=2),
    roi_head=dict(
        bbox_head=dict(type="Shared4Conv1FCBBoxHead", norm_cfg=head_norm),
        mask_head=dict(norm_cfg=head_norm),
    ),
)
optim_wrapper = dict(
    _delete_=True,
    type="MixedPrecisionOptimWrapper",
    constructor="LayerDecayOptimWrapperConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.1, fused=True),
    paramwise_cfg=dict(decay_rate=0.7),
)
default_hooks = dict(float32_boxes=dict(type="Float32BoxesHook"))
