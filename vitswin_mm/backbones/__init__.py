"""The backbones, registered in mmengine's root MODELS."""

from .swin import SwinBackbone

__all__ = ["SwinBackbone"]
