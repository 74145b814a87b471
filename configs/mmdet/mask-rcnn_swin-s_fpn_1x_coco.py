_base_ = "mask-rcnn_swin-t_fpn_1x_coco.py"

pretrained = "hf://timm/swin_small_patch4_window7_224.ms_in1k"
model = dict(
    backbone=dict(arch="small", init_cfg=dict(checkpoint=pretrained)),
)
