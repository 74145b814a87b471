"""ViTDet's neck: a pyramid made from maps of one stride."""

import math
from collections.abc import Sequence
from typing import Any

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..layers.norm import LayerNorm
from ..ops.rescale import repeat_edge


@MODELS.register_module()
class LayerNorm2d(LayerNorm):
    """LayerNorm over the channels of (B, C, H, W). A head takes it as its `norm_cfg`."""

    _abbr_ = "ln"  # mmcv names the attribute of a ConvModule after this

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Downsample(nn.Module):
    """Max pooling that keeps the partial cells at the bottom and right."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.pool = nn.MaxPool2d(factor)

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(repeat_edge(x, self.factor - 1))


@MODELS.register_module()
class SimpleFeaturePyramid(BaseModule):
    """Rescales a plain ViT's map to each level, with no top-down path.

    Args:
        in_channels: the backbone's width.
        out_channels: the width of every level.
        scale_factors: powers of two. The default turns stride 16 into 4, 8, 16 and 32.
        num_outs: levels beyond `scale_factors` take every second pixel of the one before.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int = 256,
        scale_factors: Sequence[float] = (4, 2, 1, 0.5),
        num_outs: int | None = None,
        init_cfg: Any = None,
    ) -> None:
        super().__init__(init_cfg)
        if not scale_factors or any(s <= 0 or math.log2(s) % 1 for s in scale_factors):
            raise ValueError(f"scale_factors must be powers of two, not {scale_factors}")
        self.num_outs = len(scale_factors) if num_outs is None else num_outs
        if self.num_outs < len(scale_factors):
            raise ValueError(f"num_outs={num_outs} is less than {len(scale_factors)} scale_factors")
        self.levels = nn.ModuleList(_level(in_channels, out_channels, s) for s in scale_factors)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Takes one map for all levels, or one for each."""
        if len(inputs) not in (1, len(self.levels)):
            raise ValueError(
                f"SimpleFeaturePyramid takes 1 or {len(self.levels)} maps and got {len(inputs)}: "
                "see the backbone's out_indices"
            )
        maps = [level(inputs[index % len(inputs)]) for index, level in enumerate(self.levels)]
        while len(maps) < self.num_outs:
            maps.append(maps[-1][:, :, ::2, ::2])
        return tuple(each.contiguous() for each in maps)


def _level(channels: int, out_channels: int, scale: float) -> nn.Sequential:
    layers: list[nn.Module] = [Downsample(round(1 / scale))] if scale < 1 else []
    for doubling in range(round(math.log2(scale))):
        if doubling:
            layers += [LayerNorm2d(channels, eps=1e-6), nn.GELU()]
        layers.append(nn.ConvTranspose2d(channels, channels // 2, 2, 2))
        channels //= 2
    return nn.Sequential(
        *layers,
        nn.Conv2d(channels, out_channels, 1, bias=False),
        LayerNorm2d(out_channels, eps=1e-6),
        nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
        LayerNorm2d(out_channels, eps=1e-6),
    )
