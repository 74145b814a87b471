_base_ = "retinanet_swin-t_fpn_1x_coco.py"

pretrained = "hf://timm/swin_base_patch4_window7_224.ms_in22k"
model = dict(
    backbone=dict(arch="base", drop_path_rate=0.3, init_cfg=dict(checkpoint=pretrained)),
    neck=dict(in_channels=[256, 512, 1024]),
)
