"""Whole training steps of a config on made-up data: preprocessing, losses and optimizer."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import HOOKS, MODELS, init_default_scope
from mmengine.structures import InstanceData, PixelData

from .cases import WHOLE_MODELS, Case

CONTESTANTS = ("stock-fp32", "stock-amp")
OBJECTS = 7  # COCO's mean for an image


class WholeSteps:
    def __init__(self, model: str, contestant: str, device: torch.device) -> None:
        own_name, stock_name = WHOLE_MODELS[model]
        self.scope, _, relative = stock_name.partition("::")
        stock_root = Path(importlib.import_module(self.scope).__path__[0]) / ".mim" / "configs"
        path = (
            Path(__file__).parents[1] / own_name if contestant == "ours" else stock_root / relative
        )
        cfg = Config.fromfile(path)
        if contestant == "stock-amp":  # as the stock tools' --amp does
            cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
        torch.backends.cudnn.benchmark = cfg.env_cfg.get("cudnn_benchmark", False)
        init_default_scope(self.scope)
        cfg.model.backbone.init_cfg = None
        self.model = MODELS.build(cfg.model).to(device)
        self.model.init_weights()
        self.model.train()
        self.optimizer = build_optim_wrapper(self.model, cfg.optim_wrapper)
        if "float32_boxes" in cfg.default_hooks:
            HOOKS.build(cfg.default_hooks.float32_boxes).before_train(self)

    def check(self) -> None:
        """The tests compare these models' losses with stock's."""

    def release(self) -> None:
        self.model.to(next(self.model.parameters()).device)

    def steps(self, case: Case) -> list[Callable[[], None]]:
        make_sample = _detection_sample if self.scope == "mmdet" else _segmentation_sample
        batches = (
            dict(
                inputs=list(torch.randint(256, (case.batch, 3, *size), dtype=torch.uint8)),
                data_samples=[make_sample(*size) for _ in range(case.batch)],
            )
            for size in case.sizes
        )
        return [
            functools.partial(self.model.train_step, batch, self.optimizer) for batch in batches
        ]


def _detection_sample(height: int, width: int) -> Any:
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks

    corners = (torch.rand(OBJECTS, 2, 2) / 2).cumsum(1) * torch.tensor([width, height])
    boxes = corners.flatten(1)
    masks = np.zeros((OBJECTS, height, width), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.int(), strict=True):
        mask[top:bottom, left:right] = 1
    instances = InstanceData(
        bboxes=boxes, labels=torch.arange(OBJECTS), masks=BitmapMasks(masks, height, width)
    )
    return DetDataSample(metainfo=dict(img_shape=(height, width)), gt_instances=instances)


def _segmentation_sample(height: int, width: int) -> Any:
    from mmseg.structures import SegDataSample

    return SegDataSample(gt_sem_seg=PixelData(data=torch.randint(150, (1, height, width))))
