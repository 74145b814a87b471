"""Shared by the tests that run mmengine, mmdet and mmseg."""

import subprocess
import sys
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import Runner

from vitswin_mm.cli._config import find_config

ROOT = Path(__file__).parents[1]
TINY_SWIN = dict(
    embed_dims=16,
    depths=(2, 2),
    num_heads=(1, 2),
    window_size=4,
    strides=(4, 2),
    out_indices=(0, 1),
)


def read_config(name):
    return Config.fromfile(find_config(str(name)), import_custom_modules=False)


def build_model(cfg):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return MODELS.build(cfg.model)


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def settings_by_name(model, optimizer):
    """Each optimized parameter's learning rate and weight decay."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    return {
        names[parameter]: (group["lr"], group["weight_decay"])
        for group in optimizer.param_groups
        for parameter in group["params"]
    }


class Regressor(BaseModel):
    """The least that a Runner can train around a backbone."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone
        self.head = torch.nn.Linear(32, 1)

    def forward(self, inputs, mode):
        first, last = self.backbone(inputs)
        return {"loss": (self.head(last.mean((2, 3))) - 1).square().mean() + first.sin().mean()}


def regression_runner(model, work_dir, iterations, **settings):
    """Every batch is the same, so that a resumed run can be compared with an unbroken one."""
    image = torch.randn(3, 20, 28, generator=torch.Generator().manual_seed(0))
    defaults = dict(
        optim_wrapper=dict(optimizer=dict(type="AdamW", lr=1e-2)),
        default_hooks=dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=2)),
    )
    return Runner(
        model,
        str(work_dir),
        train_dataloader=torch.utils.data.DataLoader([{"inputs": image}] * iterations),
        train_cfg=dict(by_epoch=False, max_iters=iterations),
        log_level="ERROR",
        **defaults | settings,
    )
