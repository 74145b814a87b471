"""Serve configs that name mmdet's or mmseg's layer-decay constructors.

Those constructors raise on any backbone class but ConvNeXt, BEiT and MAE.
"""

from typing import Any

import mmengine.optim
from mmengine.runner import runner as mmengine_runner
from torch import nn

from ..engine.merged_groups import find_backbones

_STOCK_NAMES = ("LearningRateDecayOptimizerConstructor", "LayerDecayOptimizerConstructor")


def build_optim_wrapper(model: nn.Module, cfg: dict[str, Any]) -> mmengine.optim.OptimWrapper:
    constructor = cfg.get("constructor", "")
    name = getattr(constructor, "__name__", constructor).rpartition(".")[2]
    if name in _STOCK_NAMES and find_backbones(model):
        cfg = {**cfg, "constructor": "LayerDecayOptimWrapperConstructor"}
    return mmengine.optim.build_optim_wrapper(model, cfg)


def apply() -> bool:
    mmengine_runner.build_optim_wrapper = build_optim_wrapper
    return True
