"""From a backbone's name to its weights, and to the few lines that a config needs for it."""

import inspect
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..backbones import SwinBackbone, ViTBackbone
from ..backbones.base import Backbone
from ..backbones.pretrained import read_weights
from ..backbones.vit_presets import VIT_FAMILIES
from ..weights.infer import infer_arguments
from ..weights.stock import to_stock
from ..weights.translate import is_swin
from .files import InputError

NAMED_WEIGHTS = {
    "swin-t": "hf://timm/swin_tiny_patch4_window7_224.ms_in1k",
    "swin-s": "hf://timm/swin_small_patch4_window7_224.ms_in22k_ft_in1k",
    "swin-b": "hf://timm/swin_base_patch4_window7_224.ms_in22k_ft_in1k",
    "swin-l": "hf://timm/swin_large_patch4_window7_224.ms_in22k_ft_in1k",
    "vit-s": "hf://timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "vit-b": "hf://google/vit-base-patch16-224",
    "dinov2-s": "hf://facebook/dinov2-small",
    "dinov2-b": "hf://facebook/dinov2-base",
    "dinov2-l": "hf://facebook/dinov2-large",
}
BACKBONE_HELP = (
    f"{', '.join(NAMED_WEIGHTS)}, a name on the Hugging Face hub, or a weights file or folder "
    "(default: %(default)s)"
)


class Pretrained:
    """Weights, and the class and arguments of the backbone that they are for."""

    def __init__(self, name: str) -> None:
        self.source = NAMED_WEIGHTS.get(name.lower(), name)
        if Path(self.source).exists():
            # Not resolved: in the hub's cache, the link has the suffix that tells the format.
            self.source = str(Path(self.source).absolute())
        try:
            weights = read_weights(self.source, None, None)
            self.arguments = infer_arguments(weights, {})
        except ValueError as error:
            raise InputError(str(error)) from None
        except FileNotFoundError as error:
            raise InputError(f"{error}. Backbones by name: {', '.join(NAMED_WEIGHTS)}") from None
        self.is_swin = is_swin(weights.tensors)
        self.kind: type[Backbone] = SwinBackbone if self.is_swin else ViTBackbone

    def load(self, **overrides: Any) -> Backbone:
        try:
            return self.kind.from_pretrained(self.source, **overrides)
        except ValueError as error:
            raise InputError(str(error)) from None

    def config(self, **overrides: Any) -> dict[str, Any]:
        """The backbone's entry in a config, without the arguments that are at their defaults."""
        defaults = {name: p.default for name, p in inspect.signature(self.kind).parameters.items()}
        defaults |= dict(norm_cfg=dict(type="LN"), act_cfg=dict(type="GELU"), patch_size=4)
        arguments = self.arguments | overrides
        if not self.is_swin:
            defaults |= asdict(VIT_FAMILIES[arguments.get("family")])
        elif not isinstance(windows := arguments["window_size"], int) and len(set(windows)) == 1:
            arguments["window_size"] = windows[0]
        return dict(
            type=self.kind.__name__,
            **{name: value for name, value in arguments.items() if value != defaults[name]},
            init_cfg=dict(type="Pretrained", checkpoint=self.source),
        )


def stock_weights(backbone: Backbone) -> dict[str, Any]:
    """A checkpoint that mmdet's and mmseg's own Swin both load."""
    if not isinstance(backbone, SwinBackbone) or backbone.version != 1:
        raise InputError(
            "--stock-backbone compares with the stock Swin, so it needs Swin V1 weights"
        )
    return dict(state_dict=to_stock(backbone.state_dict(prefix="backbone.")))
