"""Writing a short config for a dataset, beside a copy of the recipe that it inherits."""

import math
import os
import shutil
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any

import torch
from matplotlib import colormaps

from .dataset import Dataset
from .statements import literal, with_options

RECIPES = Path(__file__).parents[1] / "configs" / "finetune"
GPU_STEPS = 1000, 20000  # the least and the most that the size of a dataset leads to
CPU_STEPS = 600

_HEAD = Template("""\
_base_ = "recipe.py"

classes = $classes
palette = $palette
images = $images
annotations = $annotations
work_dir = $work_dir
width, height = $width, $height
steps = $steps
randomness = dict(seed=$seed)

backbone = $backbone
""")
_DETECTION = Template("""\
model = dict(
    backbone=backbone,
    neck=dict(in_channels=$channels, start_level=$start_level),
    bbox_head=dict(num_classes=len(classes)),
)
_base_.train_pipeline[2].scale = _base_.test_pipeline[1].scale = (width, height)
_base_.train_pipeline[3].crop_size = _base_.train_pipeline[6].size = (width, height)
data = dict(metainfo=dict(classes=classes, palette=palette), data_prefix=dict(img=images))
train = dict(data, ann_file=annotations + "/train.json", pipeline=_base_.train_pipeline)
val = dict(data, ann_file=annotations + "/val.json", pipeline=_base_.test_pipeline)
val_evaluator = test_evaluator = dict(ann_file=val["ann_file"])
""")
_SEGMENTATION = Template("""\
model = dict(
    data_preprocessor=dict(size=(height, width)),
    backbone=backbone,
    decode_head=dict(in_channels=$channels, num_classes=len(classes)),
)
_base_.train_pipeline[2].scale = _base_.test_pipeline[1].scale = (width, height)
_base_.train_pipeline[3].crop_size = (height, width)
folders = dict(img_path=images, seg_map_path=annotations + "/masks")
data = dict(metainfo=dict(classes=classes, palette=palette), data_prefix=folders)
train = dict(data, ann_file=annotations + "/train.txt", pipeline=_base_.train_pipeline)
val = dict(data, ann_file=annotations + "/val.txt", pipeline=_base_.test_pipeline)
""")
_TAIL = Template("""\
train_dataloader = dict(batch_size=$batch_size, num_workers=$workers, dataset=train)
val_dataloader = test_dataloader = dict(dataset=val)

train_cfg = dict(max_iters=steps, val_interval=(steps + 2) // 3)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=steps // 15 + 2),
    dict(type="CosineAnnealingLR", T_max=steps, by_epoch=False),
]
""")
_LAYER_DECAY = """\
optim_wrapper = dict(
    constructor="LayerDecayOptimWrapperConstructor", paramwise_cfg=dict(decay_rate=0.85)
)
"""


@dataclass
class Settings:
    """None takes what suits the data and the device."""

    steps: int | None = None
    size: int | None = None
    batch_size: int | None = None
    workers: int | None = None
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # as --cfg-options gives them


def write_config(
    folder: Path,
    dataset: Dataset,
    backbone: dict[str, Any],
    channels: tuple[int, ...],
    settings: Settings,
) -> Path:
    detects, has_gpu = dataset.task == "detection", torch.cuda.is_available()
    gpu_size, gpu_batch, epochs = (640, 4, 20) if detects else (512, 8, 40)
    batch_size = settings.batch_size or (gpu_batch if has_gpu else 2)
    steps = round(epochs * len(dataset.split("train")) / batch_size, -2)
    steps = min(max(steps, GPU_STEPS[0]), GPU_STEPS[1]) if has_gpu else CPU_STEPS
    workers = settings.workers
    if workers is None:
        workers = min(4, os.cpu_count() or 1) if has_gpu else 0
    width, height = _training_size(dataset, settings.size, gpu_size if has_gpu else gpu_size // 2)

    values = dict(
        classes=tuple(dataset.classes),
        palette=_palette(dataset),
        images=str(dataset.root),
        annotations=str(folder / "annotations"),
        # Not `folder`, where the Runner would write its expanded config over this one.
        work_dir=str(folder / "training"),
        width=width,
        height=height,
        steps=settings.steps or int(steps),
        seed=settings.seed,
        channels=list(channels),
        start_level=len(channels) - 3,
        batch_size=batch_size,
        workers=workers,
    )
    literals = {name: literal(value) for name, value in values.items()}
    entries = "".join(f"    {name}={literal(value)},\n" for name, value in backbone.items())
    literals["backbone"] = f"dict(\n{entries})"
    parts = _HEAD, _DETECTION if detects else _SEGMENTATION, _TAIL
    text = "".join(part.substitute(literals) for part in parts)
    text += _LAYER_DECAY * (backbone["type"] == "ViTBackbone")
    recipe, config = RECIPES / f"{dataset.task}.py", folder / "config.py"
    text = with_options(text, recipe, settings.options)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(recipe, folder / "recipe.py")
    config.write_text(text, "utf-8")
    return config


def _training_size(dataset: Dataset, long_side: int | None, limit: int) -> tuple[int, int]:
    """The typical image, at `long_side` or else no larger than `limit`, in multiples of 32."""
    widths, heights = zip(*(sample.size for sample in dataset.samples), strict=True)
    typical = statistics.median(widths), statistics.median(heights)
    scale = (long_side or min(max(*typical, 224), limit)) / max(typical)
    width, height = (math.ceil(round(side * scale) / 32) * 32 for side in typical)
    return max(width, 32), max(height, 32)


def _palette(dataset: Dataset) -> list[tuple[int, ...]]:
    count = len(dataset.classes)
    colours = colormaps["tab10"] if count <= 10 else colormaps["hsv"].resampled(count + 1)
    palette = [tuple(map(int, colours(index, bytes=True)[:3])) for index in range(count)]
    return [(0, 0, 0), *palette[1:]] if dataset.mask_values[:1] == [0] else palette
