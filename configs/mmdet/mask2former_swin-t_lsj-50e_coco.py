_base_ = "mmdet::mask2former/mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco.py"

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/swin_tiny_patch4_window7_224.ms_in1k"

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinBackbone",
        arch="tiny",
        autocast_dtype="bfloat16",  # The head and its matching stay in fp32.
        drop_path_rate=0.3,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
)
optim_wrapper = dict(constructor="MergedOptimWrapperConstructor", optimizer=dict(fused=True))
