"""The named sizes and families of ViT."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

# embed_dims, num_layers, num_heads
VIT_SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
    "giant": (1536, 40, 24),
}


@dataclass(frozen=True)
class Family:
    """A family's defaults for the arguments of `ViTBackbone`. These are mmseg's."""

    img_size: Any = 224
    pretrain_img_size: Any = None
    patch_size: Any = 16
    patch_bias: bool = False
    proj_bias: bool | None = None
    with_cls_token: bool = True
    num_register_tokens: int = 0
    pre_norm: bool = False
    final_norm: bool | Literal["all"] = False
    norm_cfg: dict[str, Any] = field(default_factory=lambda: dict(type="LN"))
    act_cfg: dict[str, Any] = field(default_factory=lambda: dict(type="GELU"))
    layer_scale: float = 0.0
    interpolate_antialias: bool = False
    rope_base: float = 0.0
    window_size: int = 0
    use_rel_pos: bool = False

    def override(self, **arguments: Any) -> "Family":
        return replace(self, **{k: value for k, value in arguments.items() if value is not None})


_VIT = Family(patch_bias=True, proj_bias=True, final_norm=True, norm_cfg=dict(type="LN", eps=1e-6))
_DINOV2 = replace(_VIT, img_size=518, patch_size=14, layer_scale=1.0)
_SAM = replace(
    _VIT, img_size=1024, with_cls_token=False, final_norm=False, window_size=14, use_rel_pos=True
)

VIT_FAMILIES: dict[str | None, Family] = {
    None: Family(),
    "vit": _VIT,
    "deit": _VIT,
    "mae": _VIT,
    "clip": Family(proj_bias=True, pre_norm=True, final_norm=True, act_cfg=dict(type="QuickGELU")),
    "dinov2": _DINOV2,
    "dinov2_reg": replace(_DINOV2, num_register_tokens=4, interpolate_antialias=True),
    "dinov3": replace(
        _VIT, norm_cfg=dict(type="LN"), layer_scale=1.0, num_register_tokens=4, rope_base=100.0
    ),
    "sam": _SAM,
    "vitdet": replace(_SAM, pretrain_img_size=224),
}
