"""Fast ViT and Swin backbones for mmdetection and mmsegmentation.

Importing the package registers them with mmengine and applies the repairs in `compat`.
"""

__version__ = "0.1.0"

from . import compat, engine  # noqa: F401
from .backbones import *  # noqa: F403
from .necks import *  # noqa: F403
