"""One stage of Swin, and the patch merging that leads to the next."""

from collections.abc import Iterable

from torch import Tensor, nn

from ..ops.backend import Backend
from ..ops.branch import merge_norm_linear
from ..ops.patches import merge_neighbours
from .block import Block


class PatchMerging(nn.Module):
    """Joins 2x2 tokens into one of twice the width. SwinV2 normalises after the reduction."""

    def __init__(
        self,
        channels: int,
        stride: int,
        norm: nn.Module | None,
        post_norm: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.norm = norm
        self.reduction = nn.Linear(4 * channels, 2 * channels, bias=False)
        self.stride = stride
        self.post_norm = post_norm
        self.backend = backend

    def forward(self, x: Tensor) -> Tensor:
        if self.post_norm and self.norm is not None:
            return self.norm(self.reduction(merge_neighbours(x, self.stride)))
        return merge_norm_linear(x, self.stride, self.norm, self.reduction, self.backend)


class BasicLayer(nn.Module):
    """Blocks at one resolution. The backbone calls `downsample` only if it needs the next stage."""

    def __init__(self, blocks: Iterable[Block], downsample: PatchMerging | None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x
