"""What both backbones share at run time: input checks, precision and freezing."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from ..ops.backend import BACKENDS, Backend, compute_dtype, use_kernel
from ..ops.patches import is_traced
from ..weights.translate import STEM
from .arguments import require_choice
from .lora import inject_lora, merge_lora
from .pretrained import PretrainedModule
from .replay import Replayer

AUTOCAST_DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
MAX_PIXELS = 2**30  # the kernels count tokens, padding included, in 32 bits
Self = TypeVar("Self", bound="Backbone")


class Backbone(PretrainedModule):
    """A subclass supplies `extract`, `frozen_parts`, `layer_depth` and `reset_parameters`."""

    out_channels: tuple[int, ...]
    out_strides: tuple[Any, ...]
    num_blocks: int

    def __init__(
        self,
        in_channels: int,
        backend: Backend,
        autocast_dtype: str | None,
        channels_last: bool,
        cuda_graphs: bool,
        pretrained: str | None,
        init_cfg: Any,
    ) -> None:
        super().__init__(pretrained, init_cfg)
        require_choice("backend", backend, BACKENDS)
        require_choice("autocast_dtype", autocast_dtype, (None, *AUTOCAST_DTYPES))
        self.in_channels = in_channels
        self.backend = backend
        self.autocast_dtype = autocast_dtype
        self.channels_last = channels_last
        self.cuda_graphs = cuda_graphs
        self._replayer = Replayer()

    def extract(self, image: Tensor) -> tuple[Any, ...]:
        """The outputs for a checked (B, C, H, W) batch."""
        raise NotImplementedError

    def frozen_parts(self) -> Iterable[nn.Module | nn.Parameter]:
        raise NotImplementedError

    def layer_depth(self, parameter_name: str) -> int:
        """0 for the stem, 1 to `num_blocks` for the blocks, one more for what follows them."""
        raise NotImplementedError

    def forward(self, image: Tensor) -> tuple[Any, ...]:
        self._check_input(image)
        if self.autocast_dtype is None or not image.is_cuda:
            return self._run(image)
        with torch.autocast("cuda", AUTOCAST_DTYPES[self.autocast_dtype]):
            return tree_map(lambda output: output.float(), self._run(image))

    def _run(self, image: Tensor) -> tuple[Any, ...]:
        if self.cuda_graphs and not is_traced() and _runs_kernels(self.backend, image):
            return self._replayer(self, self.extract, image, self.num_blocks)
        return self.extract(image)

    def _apply(self: Self, *args: Any, **kwargs: Any) -> Self:
        self._replayer = Replayer()  # moving the model frees the recordings' memory
        return super()._apply(*args, **kwargs)

    def _check_input(self, image: Tensor) -> None:
        name = type(self).__name__
        if image.ndim != 4 or image.shape[1] != self.in_channels or min(image.shape[2:]) < 1:
            raise ValueError(
                f"{name} takes images of shape (batch, {self.in_channels}, height, width), "
                f"at least 1x1, and got {tuple(image.shape)}"
            )
        if not is_traced() and image.shape[0] * image.shape[2] * image.shape[3] > MAX_PIXELS:
            raise ValueError(
                f"a batch of shape {tuple(image.shape)} is too large for {name}, which takes "
                f"up to {MAX_PIXELS:,} pixels in a call"
            )
        if not image.is_floating_point():
            raise TypeError(f"{name} takes normalised floating-point images, not {image.dtype}")

    def train(self: Self, mode: bool = True) -> Self:
        if mode and not self.training:
            self._replayer.forget_inference()  # training needs the memory that validation took
        super().train(mode)
        self._freeze()
        return self

    def choose_trained_parameters(self, lora: dict[str, Any] | None) -> None:
        """A constructor's last step: DDP and the optimizer are built before `train` is called."""
        if lora is not None:
            self.unstored_arguments["lora_scale"] = inject_lora(self, **lora)
            if self.in_channels > 3:  # RGB weights leave the further channels at zero.
                self.get_parameter(STEM).requires_grad_()
        self._freeze()

    def merge_lora(self: Self) -> Self:
        """Add the adapters into their layers' weights and remove them. The layers stay frozen."""
        merge_lora(self)
        self.unstored_arguments.pop("lora_scale", None)
        return self

    def _freeze(self) -> None:
        for part in self.frozen_parts():
            part.requires_grad_(False)
            if isinstance(part, nn.Module):
                part.eval()


def _runs_kernels(backend: Backend, image: Tensor) -> bool:
    return image.is_cuda and use_kernel(backend, image, compute_dtype(image))
