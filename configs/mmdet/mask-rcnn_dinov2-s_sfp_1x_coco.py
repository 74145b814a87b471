_base_ = "mask-rcnn_swin-t_fpn_1x_coco.py"

pretrained = "hf://facebook/dinov2-small"

model = dict(
    backbone=dict(
        _delete_=True,
        type="ViTBackbone",
        family="dinov2",
        arch="small",
        token_stride=16,  # The patch is 14, and the anchors and RoIs count on powers of two.
        drop_path_rate=0.1,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
    neck=dict(_delete_=True, type="SimpleFeaturePyramid", in_channels=384, num_outs=5),
)
optim_wrapper = dict(
    constructor="LayerDecayOptimWrapperConstructor",
    paramwise_cfg=dict(_delete_=True, decay_rate=0.8),
)
