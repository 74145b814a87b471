"""An optimizer with a few large parameter groups, where mmengine makes one per parameter."""

import functools
import logging
from typing import Any

from mmengine.logging import MMLogger, print_log
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn
from torch.optim import Optimizer

from ..backbones.base import Backbone

Group = dict[str, Any]

# These say how a step is computed, not what: they follow this run and not a resumed checkpoint.
_EXECUTION_OPTIONS = ("fused", "foreach", "capturable")


def find_backbones(model: nn.Module) -> list[Backbone]:
    return [module for module in model.modules() if isinstance(module, Backbone)]


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class MergedOptimWrapperConstructor(DefaultOptimWrapperConstructor):
    """mmengine's `paramwise_cfg` rules, with parameters of equal settings in one group.

    Fused and foreach optimizers launch their kernels once for each group. The optimizer also loads
    the state of a run made with mmengine's constructor.
    """

    def __call__(self, model: nn.Module) -> OptimWrapper:
        wrapper = super().__call__(model)
        regroup = functools.partial(_regroup_saved_state, _stock_orders(model))
        wrapper.optimizer.register_load_state_dict_pre_hook(regroup)
        return wrapper

    def add_params(self, params: list[Group], module: nn.Module) -> None:
        defaults = {"lr": self.base_lr, "weight_decay": self.base_wd}
        defaults = {key: value for key, value in defaults.items() if value is not None}
        merged: dict[str, Group] = {}
        for group in self.parameter_settings(module):
            # The multipliers have been applied already, and would only keep equal groups apart.
            settings = {
                key: value
                for key, value in sorted((defaults | group).items())
                if key not in ("params", "lr_mult", "decay_mult")
            }
            merged.setdefault(str(settings), settings | {"params": []})["params"] += group["params"]
        for label, group in merged.items():
            print_log(f"Optimizer group of {len(group['params'])} tensors: {label}", "current")
        params.extend(merged.values())

    def parameter_settings(self, model: nn.Module) -> list[Group]:
        """One group for each trainable parameter."""
        stock = DefaultOptimWrapperConstructor(
            {"optimizer": self.optimizer_cfg}, self.paramwise_cfg
        )
        groups: list[Group] = []
        logger = MMLogger.get_current_instance()
        logger.addFilter(_is_not_about_one_parameter)
        try:
            stock.add_params(groups, model)
        finally:
            logger.removeFilter(_is_not_about_one_parameter)
        return groups


def _is_not_about_one_parameter(record: logging.LogRecord) -> bool:
    return not any(mark in str(record.msg) for mark in ("paramwise_options", "requires_grad=False"))


def _stock_orders(model: nn.Module) -> list[list[nn.Parameter]]:
    """The parameters that a stock run's groups may stand for, one each.

    Stock backbones freeze only after the optimizer is built, so theirs may include frozen ones.
    """
    ours = {parameter for backbone in find_backbones(model) for parameter in backbone.parameters()}
    with_frozen = [p for p in model.parameters() if p.requires_grad or p in ours]
    return [[p for p in with_frozen if p.requires_grad], with_frozen]


def _regroup_saved_state(
    stock_orders: list[list[nn.Parameter]], optimizer: Optimizer, saved: dict[str, Any]
) -> dict[str, Any]:
    groups, state = saved["param_groups"], saved["state"]
    sizes = [len(group["params"]) for group in groups]
    if sizes != [len(group["params"]) for group in optimizer.param_groups]:
        order = next((order for order in stock_orders if sizes == [1] * len(order)), None)
        if order is None:
            raise ValueError(
                f"Cannot resume: the checkpoint's optimizer has {sum(sizes)} parameters in "
                f"{len(sizes)} groups, and this one has {len(stock_orders[0])} in "
                f"{len(optimizer.param_groups)}. Use load_from to take the weights alone."
            )
        saved_for = dict(zip(order, groups, strict=True))
        groups = [
            saved_for[group["params"][0]]
            | {"params": [saved_for[parameter]["params"][0] for parameter in group["params"]]}
            for group in optimizer.param_groups
        ]
        state = {key: state[key] for group in groups for key in group["params"] if key in state}
    groups = [
        group | {key: current[key] for key in _EXECUTION_OPTIONS if key in current}
        for group, current in zip(groups, optimizer.param_groups, strict=True)
    ]
    return saved | {"state": state, "param_groups": groups}
