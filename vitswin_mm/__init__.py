"""Fast ViT and Swin backbones for mmdetection and mmsegmentation."""

__version__ = "0.1.0"
