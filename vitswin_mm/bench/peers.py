"""Each library's version of each family, as a module from images to a list of NCHW maps."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..backbones import SwinBackbone, ViTBackbone
from ..ops.patches import pad_to_patches
from .cases import DROP_PATH_RATE

Size = dict[str, Any]


class Peer(nn.Module):
    """`model` holds the weights, and `extract` gets the maps out of it."""

    def __init__(self, model: nn.Module, extract: Callable[[Any, Tensor], Any] | None = None):
        super().__init__()
        self.model = model
        self.extract = extract

    def forward(self, image: Tensor) -> Any:
        return self.model(image) if self.extract is None else self.extract(self.model, image)


class _StagePeer(Peer):
    """A classifier's channels-last stages, given the output norms that dense prediction adds."""

    def __init__(self, model: nn.Module, stem: nn.Module, stages: list[nn.Module], width: int):
        super().__init__(model)
        self.stem, self.stages = stem, nn.ModuleList(stages)
        self.norms = nn.ModuleList(nn.LayerNorm(width * 2**index) for index in range(len(stages)))

    def forward(self, image: Tensor) -> list[Tensor]:
        x, maps = self.stem(image), []
        for stage, norm in zip(self.stages, self.norms, strict=True):
            x = stage(x)
            maps.append(norm(x).permute(0, 3, 1, 2).contiguous())
        return maps


def ours(family: str, size: Size, **options: Any) -> Peer:
    options |= size | dict(drop_path_rate=DROP_PATH_RATE)
    backbone = (
        SwinBackbone(**options) if family == "swin" else ViTBackbone(family=family, **options)
    )
    return Peer(backbone)


def _stock_swin(package: str, size: Size) -> Peer:
    models = importlib.import_module(f"{package}.models")
    return Peer(models.SwinTransformer(**size, drop_path_rate=DROP_PATH_RATE))


def _timm_swin(size: Size, sdpa: bool = False) -> Peer:
    from timm.models.swin_transformer import SwinTransformer

    model = SwinTransformer(
        img_size=64 * size["window_size"],  # it shrinks windows that would not fit this size
        embed_dim=size["embed_dims"],
        depths=size["depths"],
        num_heads=size["num_heads"],
        window_size=size["window_size"],
        drop_path_rate=DROP_PATH_RATE,
        strict_img_size=False,
        num_classes=0,
    )
    model.patch_embed.dynamic_img_pad = True
    for stage in model.layers:
        for block in stage.blocks:
            block.attn.fused_attn = sdpa
    return _StagePeer(model, model.patch_embed, list(model.layers), size["embed_dims"])


def _torchvision_swin(size: Size) -> Peer:
    from torchvision.models import SwinTransformer

    model = SwinTransformer(
        [4, 4],
        size["embed_dims"],
        size["depths"],
        size["num_heads"],
        [size["window_size"]] * 2,
        stochastic_depth_prob=DROP_PATH_RATE,
    )
    features = model.features
    stages = [features[1], *(features[index : index + 2] for index in range(2, len(features), 2))]
    return _StagePeer(model, features[0], stages, size["embed_dims"])


def _transformers(name: str, stages: list[int], patch: int = 1, **config: Any) -> Peer:
    import transformers

    config |= dict(out_indices=stages, drop_path_rate=DROP_PATH_RATE)
    model = getattr(transformers, f"{name}Backbone")(
        getattr(transformers, f"{name}Config")(**config)
    )
    return Peer(model, lambda model, x: model(pad_to_patches(x, (patch, patch))).feature_maps)


def _transformers_swin(size: Size) -> Peer:
    config = {name.replace("embed_dims", "embed_dim"): value for name, value in size.items()}
    return _transformers("Swin", [1, 2, 3, 4], **config)


def _transformers_size(size: Size) -> Size:
    return dict(
        hidden_size=size["embed_dims"],
        num_hidden_layers=size["num_layers"],
        num_attention_heads=size["num_heads"],
    )


def _transformers_vit(size: Size) -> Peer:
    from transformers import ViTConfig, ViTModel

    def extract(model: Any, image: Tensor) -> list[Tensor]:
        image = pad_to_patches(image, (16, 16))
        tokens = model(image, interpolate_pos_encoding=True).last_hidden_state[:, 1:]
        return [tokens.mT.unflatten(2, (image.shape[2] // 16, -1)).contiguous()]

    # This model has no stochastic depth.
    hidden = 4 * size["embed_dims"]
    config = ViTConfig(**_transformers_size(size), intermediate_size=hidden, layer_norm_eps=1e-6)
    return Peer(ViTModel(config, add_pooling_layer=False), extract)


def _transformers_dinov2(size: Size) -> Peer:
    config = _transformers_size(size) | dict(image_size=518, patch_size=14)
    return _transformers("Dinov2", [size["num_layers"]], 14, **config)


def _global_blocks(size: Size) -> list[int]:
    return [size["num_layers"] * quarter // 4 - 1 for quarter in (1, 2, 3, 4)]


def _transformers_vitdet(size: Size) -> Peer:
    windowed = [index for index in range(size["num_layers"]) if index not in _global_blocks(size)]
    config = dict(image_size=1024, window_size=14, window_block_indices=windowed)
    config |= _transformers_size(size) | dict(use_relative_position_embeddings=True)
    return _transformers("VitDet", [size["num_layers"]], 16, **config)


def _timm_options(size: Size) -> Size:
    sizes = dict(
        embed_dim=size["embed_dims"], depth=size["num_layers"], num_heads=size["num_heads"]
    )
    return sizes | dict(drop_path_rate=DROP_PATH_RATE, num_classes=0)


def _last_map(model: Any, image: Tensor, norm: bool) -> list[Tensor]:
    image = pad_to_patches(image, model.patch_embed.patch_size)
    maps = model.forward_intermediates(image, 1, norm=norm, intermediates_only=True)
    return [each.contiguous() for each in maps]


def _timm_vit(size: Size, **options: Any) -> Peer:
    from timm.models.vision_transformer import VisionTransformer

    model = VisionTransformer(**_timm_options(size), dynamic_img_size=True, **options)
    return Peer(model, functools.partial(_last_map, norm=True))


def _timm_vitdet(size: Size) -> Peer:
    from timm.models.vision_transformer_sam import VisionTransformerSAM

    options = dict(global_attn_indexes=_global_blocks(size), use_rel_pos=True, neck_chans=0)
    model = VisionTransformerSAM(**_timm_options(size), **options)
    model.neck = nn.Identity()
    return Peer(model, functools.partial(_last_map, norm=False))


def _mmseg_vit(size: Size) -> Peer:
    from mmseg.models import VisionTransformer

    options = dict(patch_bias=True, final_norm=True, norm_cfg=dict(type="LN", eps=1e-6))
    return Peer(VisionTransformer(**size, **options, drop_path_rate=DROP_PATH_RATE))


PEERS: dict[str, dict[str, Callable[[Size], Peer]]] = {
    "swin": {
        "mmdet": functools.partial(_stock_swin, "mmdet"),
        "mmseg": functools.partial(_stock_swin, "mmseg"),
        "timm": _timm_swin,
        "timm-sdpa": functools.partial(_timm_swin, sdpa=True),
        "torchvision": _torchvision_swin,
        "transformers": _transformers_swin,
    },
    "vit": {"mmseg": _mmseg_vit, "timm": _timm_vit, "transformers": _transformers_vit},
    "dinov2": {
        "timm": functools.partial(_timm_vit, img_size=518, patch_size=14, init_values=1.0),
        "transformers": _transformers_dinov2,
    },
    "vitdet": {"timm": _timm_vitdet, "transformers": _transformers_vitdet},
}
