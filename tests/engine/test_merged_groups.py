import copy

import pytest
import torch
from mmengine.optim import build_optim_wrapper

from tests.helpers import randomise
from tests.stack import TINY_SWIN, Regressor, regression_runner, settings_by_name
from vitswin_mm import SwinBackbone

STOCK = dict(
    # The large eps keeps Adam from magnifying the rounding in gradients that should be zero.
    optimizer=dict(type="AdamW", lr=1e-2, weight_decay=0.3, eps=1e-4),
    paramwise_cfg=dict(
        norm_decay_mult=0.0,
        bias_lr_mult=2.0,
        custom_keys={"head": dict(lr_mult=3.0), "bias_table": dict(decay_mult=0.0)},
    ),
)
MERGED = STOCK | dict(
    constructor="MergedOptimWrapperConstructor", optimizer=STOCK["optimizer"] | dict(fused=True)
)
# It restarts from each group's base value after the resume.
SCHEDULE = [
    dict(
        type="CosineRestartLR",
        periods=[3, 3],
        restart_weights=[1, 0.5],
        eta_min=1e-3,
        by_epoch=False,
    )
]


def test_merging_changes_no_parameter_s_settings():
    model = Regressor(SwinBackbone(**TINY_SWIN, frozen_stages=0))
    stock, merged = (build_optim_wrapper(model, cfg).optimizer for cfg in (STOCK, MERGED))
    settings = settings_by_name(model, stock)
    assert settings_by_name(model, merged) == settings
    assert len(merged.param_groups) == len(set(settings.values())) == 4


@pytest.mark.parametrize("frozen_stages", [-1, 1])
@pytest.mark.parametrize("begun_by", ["stock", "ours"])
def test_resumed_run_ends_where_an_unbroken_one_does(tmp_path, begun_by, frozen_stages):
    from mmdet.models import SwinTransformer

    options = dict(TINY_SWIN, drop_path_rate=0.0, frozen_stages=frozen_stages)
    kind, optim_wrapper = (
        (SwinTransformer, STOCK) if begun_by == "stock" else (SwinBackbone, MERGED)
    )
    unbroken = regression_runner(
        randomise(Regressor(kind(**options))),
        tmp_path,
        6,
        optim_wrapper=copy.deepcopy(optim_wrapper),
        param_scheduler=SCHEDULE,
    ).train()
    resumed = regression_runner(
        Regressor(SwinBackbone(**options)),
        tmp_path,
        6,
        optim_wrapper=copy.deepcopy(MERGED),
        param_scheduler=SCHEDULE,
        resume=True,
        load_from=str(tmp_path / "iter_2.pth"),
    )
    resumed.train()

    expected = Regressor(SwinBackbone(**options))
    expected.load_state_dict(unbroken.state_dict())
    torch.testing.assert_close(
        resumed.model.cpu().state_dict(), expected.state_dict(), atol=1e-4, rtol=0
    )
    assert all(group["fused"] for group in resumed.optim_wrapper.optimizer.param_groups)


def test_state_of_another_model_is_refused():
    saved = build_optim_wrapper(torch.nn.Linear(2, 2), STOCK).state_dict()
    wrapper = build_optim_wrapper(Regressor(SwinBackbone(**TINY_SWIN)), MERGED)
    with pytest.raises(ValueError, match="2 parameters in 2 groups.*load_from"):
        wrapper.load_state_dict(saved)
