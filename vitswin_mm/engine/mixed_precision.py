"""One config for every device: mmengine's AmpOptimWrapper refuses a CPU, and bf16 an older GPU."""

from typing import Any

import torch
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS


class _ScalingOptimWrapper(AmpOptimWrapper):
    def load_state_dict(self, state_dict: dict) -> None:
        if not state_dict.get("loss_scaler"):  # A bf16 run saves an empty one, which torch refuses.
            state_dict.pop("loss_scaler", None)
        super().load_state_dict(state_dict)


@OPTIM_WRAPPERS.register_module("MixedPrecisionOptimWrapper")
def mixed_precision_optim_wrapper(**options: Any) -> OptimWrapper:
    """Train in bf16 on GPUs that have it, in fp16 with loss scaling on others, else in fp32."""
    if not torch.cuda.is_available():
        return OptimWrapper(**options)
    if torch.cuda.is_bf16_supported(including_emulation=False):
        # bf16 has the range of fp32, so the loss needs no scaling.
        return AmpOptimWrapper(dtype="bfloat16", loss_scale={"enabled": False}, **options)
    return _ScalingOptimWrapper(dtype="float16", **options)
