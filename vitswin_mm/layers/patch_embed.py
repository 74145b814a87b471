"""From an image to tokens."""

import torch.nn.functional as F
from torch import Tensor, nn

from ..ops.backend import can_bypass, compute_dtype
from ..ops.patches import PatchPadding, is_traced, pad_to_patches, split_patches


class PatchEmbed(nn.Module):
    """A strided convolution and an optional norm: (B, C, H, W) to (B, rows, columns, D)."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        patch_size: tuple[int, int],
        norm: nn.Module | None = None,
        bias: bool = True,
        padding: PatchPadding = "corner",
    ) -> None:
        super().__init__()
        self.projection = nn.Conv2d(in_channels, channels, patch_size, patch_size, bias=bias)
        self.norm = norm
        self.patch_size = patch_size
        self.padding = padding

    def forward(self, image: Tensor) -> Tensor:
        image = image.to(compute_dtype(image))
        if is_traced() and self.padding == "corner":
            # The same for every size; the convolution drops what does not fill a patch.
            image = F.pad(image, (0, self.patch_size[1] - 1, 0, self.patch_size[0] - 1))
        else:
            image = pad_to_patches(image, self.patch_size, self.padding)
        if not is_traced() and can_bypass(self.projection, nn.Conv2d):
            # The same product, already channels-last, and with no cuDNN plan for each new size.
            patches = split_patches(image, self.patch_size)
            x = F.linear(patches, self.projection.weight.flatten(1), self.projection.bias)
        else:
            x = self.projection(image).permute(0, 2, 3, 1)
        return x if self.norm is None else self.norm(x)
