_base_ = "upernet_swin-t_160k_ade20k-512x512.py"

pretrained = "hf://timm/swin_large_patch4_window7_224.ms_in22k"
model = dict(
    backbone=dict(arch="large", init_cfg=dict(checkpoint=pretrained)),
    decode_head=dict(in_channels=[192, 384, 768, 1536]),
    auxiliary_head=dict(in_channels=768),
)
