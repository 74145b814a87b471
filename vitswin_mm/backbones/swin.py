"""The hierarchical Swin backbone."""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..layers.attention import Attention
from ..layers.basic_layer import BasicLayer, PatchMerging
from ..layers.block import Block
from ..layers.builders import build_mlp, build_norm
from ..layers.cosine_window_attention import CosineWindowAttention
from ..layers.norm import to_feature_map
from ..layers.patch_embed import PatchEmbed
from ..layers.window_attention import WindowAttention
from ..ops.backend import Backend
from ..ops.positions import resample_positions
from .arguments import require_choice, require_heads, require_rates, resolve_indices, to_pair
from .base import Backbone

# embed_dims, depths, num_heads
SWIN_SIZES = {
    "tiny": (96, (2, 2, 6, 2), (3, 6, 12, 24)),
    "small": (96, (2, 2, 18, 2), (3, 6, 12, 24)),
    "base": (128, (2, 2, 18, 2), (4, 8, 16, 32)),
    "large": (192, (2, 2, 18, 2), (6, 12, 24, 48)),
}
_SIZES_BY_NAME = SWIN_SIZES | {name[0]: size for name, size in SWIN_SIZES.items()}


@MODELS.register_module()
class SwinBackbone(Backbone):
    """Swin Transformer: one normalised (B, C, H, W) map for each stage in `out_indices`.

    It takes the arguments of mmdet's and mmseg's `SwinTransformer`, with their meaning, and:

    Args:
        arch: 'tiny', 'small', 'base' or 'large', or its first letter. It gives the
            `embed_dims`, `depths` and `num_heads` that are left out.
        version: 2 is SwinV2: cosine attention, continuous position bias and post-norm.
        pretrained_window_sizes: for SwinV2, each stage's window in pretraining.
        lora: train low-rank adapters and nothing else; see `lora.inject_lora` for the options.
        backend: 'auto' runs the kernels wherever they can run, 'triton' raises where they
            cannot, and 'torch' never runs them.
        autocast_dtype: 'bfloat16' or 'float16' runs the backbone alone in that precision on
            CUDA, and hands fp32 maps on.
        channels_last: return the maps in channels-last memory format.
        cuda_graphs: replay the sizes that keep coming from CUDA graphs, where that pays.
    """

    kind = "Swin"
    sizes = SWIN_SIZES
    stages: Any  # BasicLayers, in a ModuleList, which would type them as bare Modules

    def __init__(
        self,
        pretrain_img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        embed_dims: int | None = None,
        patch_size: int = 4,
        window_size: int | Sequence[int] = 7,
        mlp_ratio: float = 4,
        depths: Sequence[int] | None = None,
        num_heads: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        out_indices: int | Sequence[int] | None = None,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        patch_norm: bool = True,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        use_abs_pos_embed: bool = False,
        act_cfg: dict[str, Any] | None = None,
        norm_cfg: dict[str, Any] | None = None,
        with_cp: bool = False,
        pretrained: str | None = None,
        convert_weights: bool = False,
        frozen_stages: int = -1,
        init_cfg: Any = None,
        *,
        arch: str = "tiny",
        version: int = 1,
        pretrained_window_sizes: Sequence[int] | None = None,
        lora: dict[str, Any] | None = None,
        backend: Backend = "auto",
        autocast_dtype: str | None = None,
        channels_last: bool = False,
        cuda_graphs: bool = True,
    ) -> None:
        super().__init__(
            in_channels, backend, autocast_dtype, channels_last, cuda_graphs, pretrained, init_cfg
        )
        require_choice("arch", arch.lower(), _SIZES_BY_NAME)
        require_choice("version", version, (1, 2))
        require_rates(
            drop_rate=drop_rate, attn_drop_rate=attn_drop_rate, drop_path_rate=drop_path_rate
        )
        named_width, named_depths, named_heads = _SIZES_BY_NAME[arch.lower()]
        self.embed_dims = embed_dims or named_width
        self.depths = tuple(depths or named_depths)
        count = len(self.depths)
        self.num_heads = _per_stage("num_heads", num_heads or named_heads, count)
        self.window_sizes = _per_stage("window_size", window_size, count)
        strides = _per_stage("strides", strides or (patch_size, *[2] * (count - 1)), count)
        if strides[0] != patch_size:
            raise ValueError(f"strides[0]={strides[0]} must equal patch_size={patch_size}")
        if frozen_stages > count:
            raise ValueError(f"frozen_stages={frozen_stages} exceeds the {count} stages")
        if out_indices is None:
            out_indices = range(min(count, 4))
        # Stock registers the output norms in the order given, and returns the maps sorted.
        normed_stages = resolve_indices("out_indices", out_indices, count)
        self.out_indices = tuple(sorted(set(normed_stages)))
        self.num_features = [self.embed_dims * 2**stage for stage in range(count)]
        self.out_channels = tuple(self.num_features[stage] for stage in self.out_indices)
        total_strides = list(itertools.accumulate(strides, operator.mul))
        self.out_strides = tuple(total_strides[stage] for stage in self.out_indices)
        self.num_blocks = sum(self.depths)
        self.frozen_stages = frozen_stages
        self.version = version

        norm_cfg, act_cfg = norm_cfg or dict(type="LN"), act_cfg or dict(type="GELU")
        make_norm = functools.partial(build_norm, norm_cfg, backend=backend)
        patch = to_pair("patch_size", patch_size)
        self.patch_embed = PatchEmbed(
            in_channels, self.embed_dims, patch, make_norm(self.embed_dims) if patch_norm else None
        )
        height, width = to_pair("pretrain_img_size", pretrain_img_size)
        self.pos_grid = (height // patch[0], width // patch[1])
        self.absolute_pos_embed = None
        if use_abs_pos_embed:
            positions = self.pos_grid[0] * self.pos_grid[1]
            self.absolute_pos_embed = nn.Parameter(torch.zeros(1, positions, self.embed_dims))
        self.drop_after_pos = nn.Dropout(drop_rate)

        is_v2 = version == 2
        source_windows = pretrained_window_sizes or self.window_sizes
        source_windows = _per_stage("pretrained_window_sizes", source_windows, count, minimum=0)
        drop_paths = iter(torch.linspace(0, drop_path_rate, self.num_blocks, device="cpu").tolist())

        def make_block(stage: int, index: int) -> Block:
            channels, window = self.num_features[stage], self.window_sizes[stage]
            require_heads(channels, self.num_heads[stage])
            geometry = (channels, self.num_heads[stage], window, window // 2 * (index % 2))
            options: dict[str, Any] = dict(
                qkv_bias=qkv_bias,
                attn_drop_rate=attn_drop_rate,
                proj_drop_rate=drop_rate,
                backend=backend,
            )
            attn: Attention = (
                CosineWindowAttention(*geometry, source_windows[stage], **options)
                if is_v2
                else WindowAttention(*geometry, qk_scale, **options)
            )
            mlp = build_mlp(channels, int(mlp_ratio * channels), act_cfg, drop_rate, backend)
            return Block(
                channels, attn, mlp, make_norm, next(drop_paths), post_norm=is_v2, with_cp=with_cp
            )

        def make_merging(stage: int) -> PatchMerging:
            channels = self.num_features[stage]
            norm = make_norm((2 if is_v2 else 4) * channels) if patch_norm else None
            return PatchMerging(channels, strides[stage + 1], norm, is_v2, backend)

        self.stages = nn.ModuleList(
            BasicLayer(
                [make_block(stage, index) for index in range(depth)],
                make_merging(stage) if stage < count - 1 else None,
            )
            for stage, depth in enumerate(self.depths)
        )
        for stage in normed_stages:
            self.add_module(f"norm{stage}", make_norm(self.num_features[stage]))
        self.unstored_arguments = dict(
            norm_cfg=norm_cfg,
            act_cfg=act_cfg,
            qk_scale=qk_scale,
            strides=strides,
            window_size=self.window_sizes,
            out_indices=self.out_indices,
        )
        if is_v2:
            pairs = zip(source_windows, self.window_sizes, strict=True)
            self.unstored_arguments["pretrained_window_sizes"] = [old or own for old, own in pairs]
        self.choose_trained_parameters(lora)

    def extract(self, image: Tensor) -> tuple[Tensor, ...]:
        x = self.patch_embed(image)
        if self.absolute_pos_embed is not None:
            x = x + resample_positions(self.absolute_pos_embed, self.pos_grid, x.shape[1:3])
        x = self.drop_after_pos(x)
        maps = []
        for index, stage in enumerate(self.stages):
            x = stage(x)
            if index in self.out_indices:
                maps.append(to_feature_map(x, getattr(self, f"norm{index}"), self.channels_last))
            if index == self.out_indices[-1]:
                break
            x = stage.downsample(x)
        return tuple(maps)

    def frozen_parts(self) -> Iterable[nn.Module | nn.Parameter]:
        if self.frozen_stages >= 0:
            yield from (self.patch_embed, self.drop_after_pos)
            if self.absolute_pos_embed is not None:
                yield self.absolute_pos_embed
        # What lies past the last output gets no gradient, and DDP would wait for one.
        last = self.out_indices[-1]
        for index, stage in enumerate(self.stages):
            if index < self.frozen_stages or index > last:
                yield stage
            elif index == last and stage.downsample is not None:
                yield stage.downsample
            if index < self.frozen_stages and index in self.out_indices:
                yield getattr(self, f"norm{index}")

    def layer_depth(self, parameter_name: str) -> int:
        part, *path = parameter_name.split(".")
        if part != "stages":
            return self.num_blocks + 1 if part.startswith("norm") else 0
        stage = int(path[0])
        within = int(path[2]) + 1 if path[1] == "blocks" else self.depths[stage]
        return sum(self.depths[:stage]) + within

    def reset_parameters(self) -> None:
        if self.absolute_pos_embed is not None:
            nn.init.trunc_normal_(self.absolute_pos_embed, std=0.02)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
            elif isinstance(module, nn.LayerNorm):
                module.reset_parameters()
        if self.version == 2:  # each post-norm branch starts as nothing
            for name, parameter in self.stages.named_parameters():
                if name.endswith((".norm1.weight", ".norm2.weight")):
                    nn.init.zeros_(parameter)


def _per_stage(
    name: str, values: int | Sequence[int], count: int, minimum: int = 1
) -> tuple[int, ...]:
    """One value for each stage. Like stock, this ignores values past the last stage."""
    each = (values,) * count if isinstance(values, int) else tuple(values[:count])
    if len(each) < count or min(each) < minimum:
        raise ValueError(f"{name}={values} needs a positive value for each of the {count} stages")
    return each
