"""Keep mmdet's box arithmetic out of half precision."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.utils import apply_to
from torch import nn


@HOOKS.register_module()
class Float32BoxesHook(Hook):
    """Cast to fp32 what dense and box heads return, and what RoI extractors are given.

    mmdet builds anchors and RoIs in the dtype of those tensors. In bf16 a coordinate near 1000
    would move by up to 2 pixels, and neither mask targets nor mmcv's operators accept the dtype.
    """

    def before_train(self, runner: Any) -> None:
        from mmdet.models import BaseRoIExtractor, BBoxHead
        from mmdet.models.dense_heads.base_dense_head import BaseDenseHead

        for module in runner.model.modules():
            if isinstance(module, BaseDenseHead | BBoxHead):
                module.register_forward_hook(_cast_last_argument)
            elif isinstance(module, BaseRoIExtractor):
                module.register_forward_pre_hook(_cast_last_argument)


def _cast_last_argument(module: nn.Module, *arguments: Any) -> Any:
    """That is the output for a forward hook, and the input for a pre-hook."""
    return apply_to(
        arguments[-1],
        lambda value: getattr(value, "dtype", None) in (torch.float16, torch.bfloat16),
        torch.Tensor.float,
    )
