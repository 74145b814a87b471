_base_ = "mmdet::dino/dino-5scale_swin-l_8xb2-12e_coco.py"

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/swin_large_patch4_window12_384.ms_in22k"

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinBackbone",
        arch="large",
        window_size=12,
        with_cp=True,
        autocast_dtype="bfloat16",  # The head and its matching stay in fp32.
        drop_path_rate=0.2,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
)
optim_wrapper = dict(constructor="MergedOptimWrapperConstructor", optimizer=dict(fused=True))
