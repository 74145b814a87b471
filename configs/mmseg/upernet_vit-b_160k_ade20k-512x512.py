_base_ = "mmseg::vit/vit_vit-b16-ln_mln_upernet_8xb2-160k_ade20k-512x512.py"

custom_imports = dict(imports=["vitswin_mm"])
pretrained = "hf://timm/vit_base_patch16_224.augreg2_in21k_ft_in1k"

model = dict(
    pretrained=None,
    # These weights were trained on pixels from -1 to 1.
    data_preprocessor=dict(mean=[127.5] * 3, std=[127.5] * 3),
    backbone=dict(
        _delete_=True,
        type="ViTBackbone",
        family="vit",
        arch="base",
        img_size=512,
        out_indices=(2, 5, 8, 11),
        drop_path_rate=0.1,
        init_cfg=dict(type="Pretrained", checkpoint=pretrained),
    ),
)
optim_wrapper = dict(
    type="MixedPrecisionOptimWrapper",
    constructor="MergedOptimWrapperConstructor",
    optimizer=dict(fused=True),
)
