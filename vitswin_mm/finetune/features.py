"""A picture of what a backbone makes of an image, for choosing and debugging one."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from ..backbones.arguments import to_pair
from ..backbones.vit import quarter_ends
from .backbones import Pretrained

IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Level(NamedTuple):
    name: str
    features: Tensor  # (C, rows, columns)
    stride: tuple[int, int]
    window: int  # in tokens; 0 where attention is global
    shift: int

    def extent(self, whole_windows: bool) -> tuple[int, int]:
        """The height and width in pixels that the map covers, or that attention pads it to."""
        unit = self.window if whole_windows and self.window else 1
        rows, columns = (math.ceil(side / unit) * unit for side in self.features.shape[1:])
        return rows * self.stride[0], columns * self.stride[1]


def shrink(image: np.ndarray, long_side: int) -> np.ndarray:
    scale = min(long_side / max(image.shape[:2]), 1)
    size = [max(round(side * scale), 1) for side in image.shape[:2]]
    planes = torch.from_numpy(image.copy()).permute(2, 0, 1)[None].float()
    planes = F.interpolate(planes, size, mode="bilinear", antialias=True)
    return planes[0].permute(1, 2, 0).round().byte().numpy()


@torch.no_grad()
def extract_levels(pretrained: Pretrained, image: np.ndarray) -> Iterator[Level]:
    """Each stage of a Swin, or each quarter of a ViT, for an (H, W, 3) RGB image."""
    backbone: Any
    if pretrained.is_swin:
        indices = range(len(pretrained.arguments["depths"]))
        backbone = pretrained.load(in_channels=3, out_indices=indices)
    else:
        ends = quarter_ends(pretrained.arguments["num_layers"])
        backbone = pretrained.load(in_channels=3, out_indices=ends, pyramid=False)
    pixels = (torch.from_numpy(image) - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    maps = backbone(pixels.permute(2, 0, 1)[None])
    for index, (features,), stride in zip(
        backbone.out_indices, maps, backbone.out_strides, strict=True
    ):
        if pretrained.is_swin:
            name, blocks = f"Stage {index}", backbone.stages[index].blocks
        else:
            name, blocks = f"Block {index}", backbone.blocks[index : index + 1]
        window, shift = (
            max(getattr(block.attn, key, 0) for block in blocks) for key in ("window_size", "shift")
        )
        yield Level(name, features, to_pair("stride", stride), window, shift)


def principal_colours(features: Tensor) -> np.ndarray:
    """(C, H, W) to (H, W, 3) from 0 to 1: the three main components of the tokens' directions."""
    tokens = F.normalize(features.flatten(1).T, dim=1)
    tokens = tokens - tokens.mean(0)
    components = tokens @ torch.linalg.eigh(tokens.T @ tokens).eigenvectors[:, -3:].flip(1)
    # A few outlying tokens would otherwise take the whole range.
    low, high = components.quantile(torch.tensor([0.02, 0.98]), 0)
    colours = ((components - low) / (high - low).clamp(min=1e-6)).clamp(0, 1)
    return colours.unflatten(0, features.shape[1:]).numpy()


def draw_levels(image: np.ndarray, levels: list[Level], file: Path) -> None:
    height, width = np.max([level.extent(whole_windows=True) for level in levels], 0)
    aspect = min(max(height / width, 0.2), 3)
    figure = Figure(figsize=(4 * len(levels), 8 * aspect + 1.2), layout="constrained")
    panels = figure.subplots(2, len(levels), squeeze=False)
    for level, (above, below) in zip(levels, panels.T, strict=True):
        _draw_windows(above, image, level)
        bottom, right = level.extent(whole_windows=False)
        colours = principal_colours(level.features)
        below.imshow(colours, extent=(0, right, bottom, 0), interpolation="nearest")
        channels, rows, columns = level.features.shape
        below.set_title(f"{channels} channels, {columns}x{rows} tokens")
        for axes in (above, below):
            axes.set(xlim=(0, width), ylim=(height, 0))
            axes.set_axis_off()
    figure.supxlabel(
        "Above: windows (yellow), shifted windows (dotted) and padding (hatched). "
        "Below: the three principal components as colours."
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=100)


def _draw_windows(axes: Axes, image: np.ndarray, level: Level) -> None:
    height, width = level.extent(whole_windows=True)
    axes.add_patch(Rectangle((0, 0), width, height, fc="0.8", ec="0.5", hatch="//", zorder=-1))
    axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
    attention = f"windows of {level.window}" if level.window else "global attention"
    axes.set_title(f"{level.name}: stride {max(level.stride)}, {attention}")
    if not level.window:
        return
    rows, columns = level.stride
    # The solid lines come last, so that they replace the dotted ones where nothing is shifted.
    for start, style in {level.shift: ":", 0: "-"}.items():
        options: dict[str, Any] = dict(colors="yellow", linestyles=style, linewidths=0.8)
        axes.hlines(range(start * rows, height + 1, level.window * rows), 0, width, **options)
        axes.vlines(range(start * columns, width + 1, level.window * columns), 0, height, **options)
