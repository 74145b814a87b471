_base_ = "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py"

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/swin_tiny_patch4_window7_224.ms_in1k"

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinBackbone",
        arch="tiny",
        out_indices=(1, 2, 3),
        autocast_dtype="bfloat16",  # The head and its matching stay in fp32.
        drop_path_rate=0.2,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
    neck=dict(in_channels=[192, 384, 768]),
)
optim_wrapper = dict(constructor="MergedOptimWrapperConstructor", optimizer=dict(fused=True))
