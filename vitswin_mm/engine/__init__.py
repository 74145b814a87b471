"""Optimizer constructors, precision and hooks, registered in mmengine's root registries."""

from .float32_boxes import Float32BoxesHook
from .layer_decay import LayerDecayOptimWrapperConstructor
from .merged_groups import MergedOptimWrapperConstructor
from .mixed_precision import mixed_precision_optim_wrapper

__all__ = [
    "Float32BoxesHook",
    "LayerDecayOptimWrapperConstructor",
    "MergedOptimWrapperConstructor",
    "mixed_precision_optim_wrapper",
]
