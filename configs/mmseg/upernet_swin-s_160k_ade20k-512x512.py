_base_ = "upernet_swin-t_160k_ade20k-512x512.py"

pretrained = "hf://timm/swin_small_patch4_window7_224.ms_in1k"
model = dict(
    backbone=dict(arch="small", init_cfg=dict(checkpoint=pretrained)),
)
