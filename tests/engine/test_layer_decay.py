import pytest
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS

from tests.stack import TINY_SWIN, Regressor, regression_runner, settings_by_name
from vitswin_mm import SwinBackbone

OPTIMIZER = dict(type="AdamW", lr=1.0, weight_decay=0.1)


def build(model, **paramwise_cfg):
    cfg = dict(constructor="LayerDecayOptimWrapperConstructor", paramwise_cfg=paramwise_cfg)
    return build_optim_wrapper(model, cfg | dict(optimizer=OPTIMIZER)).optimizer


def test_decay_combines_with_the_other_rules():
    model = Regressor(SwinBackbone(**TINY_SWIN, use_abs_pos_embed=True))
    keys = {
        "head": dict(lr_mult=4.0),
        "bias_table": dict(lr_mult=2.0, decay_mult=0.0),
        "backbone.norm0": dict(decay_mult=1.0),
    }
    optimizer = build(model, decay_rate=0.5, custom_keys=keys)
    settings = settings_by_name(model, optimizer)

    def of(start, end):
        (found,) = {v for k, v in settings.items() if k.startswith(start) and k.endswith(end)}
        return found

    assert of("backbone.absolute_pos_embed", "") == (1 / 32, 0)
    assert of("backbone.patch_embed.proj", "weight") == (1 / 32, 0.1)
    assert of("backbone.stages.0.blocks.0.attn", "qkv.weight") == (1 / 16, 0.1)
    assert of("backbone.stages.0.blocks.1", "bias") == (1 / 8, 0)
    assert of("backbone.stages.0.blocks.1", "bias_table") == (2 / 8, 0)
    assert of("backbone.stages.1.blocks.1.norm", "") == (1 / 2, 0)
    assert of("backbone.norm0", "") == (1, 0.1)
    assert of("backbone.norm1", "") == (1, 0)
    assert (of("head", "weight"), of("head", "bias")) == ((4, 0.1), (4, 0))
    assert len(optimizer.param_groups) == len(set(settings.values()))


def test_num_layers_sets_how_far_the_stem_is_from_the_head():
    model = Regressor(SwinBackbone(**TINY_SWIN))
    settings = settings_by_name(model, build(model, decay_rate=0.5, num_layers=2))
    assert {lr for lr, _ in settings.values()} == {1 / 8, 1 / 4, 1 / 2, 1}


@pytest.mark.parametrize(
    ("constructor", "rate"),
    [
        ("LayerDecayOptimizerConstructor", dict(layer_decay_rate=0.65)),
        ("LearningRateDecayOptimizerConstructor", dict(decay_rate=0.65, decay_type="layer_wise")),
    ],
)
def test_stock_constructor_names_give_the_rates_of_mmseg(tmp_path, constructor, rate):
    from mmseg.engine.optimizers.layer_decay_optimizer_constructor import get_layer_id_for_vit

    model = Regressor(
        MODELS.build(dict(type="ViTBackbone", embed_dims=16, num_layers=3, num_heads=1))
    )
    cfg = dict(constructor=constructor, optimizer=OPTIMIZER, paramwise_cfg=dict(rate, num_layers=3))
    optimizer = regression_runner(model, tmp_path, 1).build_optim_wrapper(cfg).optimizer

    settings = settings_by_name(model, optimizer)
    assert len(settings) > 36
    for name, (lr, _) in settings.items():
        layer = get_layer_id_for_vit(name.replace(".blocks.", ".layers."), 5)
        assert lr == pytest.approx(0.65 ** (4 - layer)), name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(), "decay_rate"),
        (dict(decay_rate=1.5), "decay_rate"),
        (dict(decay_rate=0.5, decay_type="stage_wise"), "stage_wise"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        build(Regressor(SwinBackbone(**TINY_SWIN)), **options)
