from mmengine.config import Config

from vitswin_mm.engine.swap import swap_backbones


def test_swaps_nested_stock_backbones_and_nothing_else():
    from mmdet.models import SwinTransformer

    kinds = ["SwinTransformer", "mmseg.VisionTransformer", SwinTransformer]
    others = [
        dict(type="ResNet"),
        dict(type="mmpretrain.SwinTransformer"),
        dict(type="SwinTransformer", _scope_="mmpretrain"),
    ]
    students = [dict(backbone=dict(type=kind)) for kind in kinds]
    cfg = Config(
        dict(
            default_scope="mmdet",
            custom_imports=dict(imports="mine"),
            model=dict(students=students, others=others),
            optim_wrapper=dict(constructor="Mine", optimizer=dict(type="SGD")),
        )
    )
    assert len(swap_backbones(cfg)) == 3
    types = [student.backbone.type for student in cfg.model.students]
    assert types == ["SwinBackbone", "ViTBackbone", "SwinBackbone"]
    assert cfg.model.others == others
    assert cfg.custom_imports.imports == ["vitswin_mm", "mine"]
    assert cfg.optim_wrapper.constructor == "Mine"
