"""The backbones, registered in mmengine's root MODELS."""

from .swin import SwinBackbone
from .vit import ViTBackbone

__all__ = ["SwinBackbone", "ViTBackbone"]
