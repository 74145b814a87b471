_base_ = "mmseg::swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py"

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/swin_tiny_patch4_window7_224.ms_in1k"

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinBackbone",
        arch="tiny",
        drop_path_rate=0.3,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
)
optim_wrapper = dict(
    type="MixedPrecisionOptimWrapper",
    constructor="MergedOptimWrapperConstructor",
    optimizer=dict(fused=True),
)
