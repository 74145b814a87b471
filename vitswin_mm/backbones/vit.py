"""The plain ViT backbone."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..layers.attention import Attention
from ..layers.block import Block, LayerScale
from ..layers.builders import build_mlp, build_norm
from ..layers.norm import to_feature_map
from ..layers.patch_embed import PatchEmbed
from ..layers.vit_attention import GlobalAttention, GridAttention
from ..ops.backend import Backend
from ..ops.global_attention import grid_rotation
from ..ops.positions import resample_positions
from ..ops.rescale import change_stride, fit_patches_to_stride
from ..weights.stock import stock_name
from .arguments import require_choice, require_heads, require_rates, resolve_indices, to_pair
from .base import Backbone
from .vit_presets import VIT_FAMILIES, VIT_SIZES

PYRAMID_STRIDES = (4, 8, 16, 32)
_INTERPOLATE_MODES = ("bicubic", "bilinear", "nearest", "nearest-exact", "area")
_SIZES_BY_NAME = VIT_SIZES | {name[0]: size for name, size in VIT_SIZES.items()}


@MODELS.register_module()
class ViTBackbone(Backbone):
    """Vision Transformer: one (B, C, H, W) map for each block in `out_indices`.

    It takes the arguments of mmseg's `VisionTransformer`, with their meaning, and those below.
    An argument left at None takes its value from `arch` or `family`.

    Args:
        final_norm: True normalises the last block's output, and 'all' every block's.
        arch: 'tiny', 'small', 'base', 'large', 'huge' or 'giant', or its first letter.
        family: 'vit', 'deit', 'mae', 'clip', 'dinov2', 'dinov2_reg', 'dinov3', 'sam' or
            'vitdet'. None is mmseg's ViT.
        pyramid: return four maps, at strides 4, 8, 16 and 32 and of Swin's sizes.
        token_stride: resize the image so that a token covers this many of its pixels each way.
            With `pyramid` it is the power of two nearest to the patch size.
        window_size: attend within windows of this many tokens a side, if not 0.
        global_indices: the blocks without windows; by default the last of each quarter.
        use_rel_pos: decomposed relative position bias, stored for `img_size`.
        pretrain_img_size: the size for which `pos_embed` is stored, if not `img_size`.
        interpolate_antialias: antialias when resampling `pos_embed`.
        rope_base: if not 0, rotary positions with this base replace `pos_embed`.
        num_register_tokens: learned tokens without a position, after the class token.
        layer_scale: if not 0, each branch has a learned scale that starts at this value.
        mlp_channels: the MLP's hidden width, in place of `mlp_ratio`.
        proj_bias: a bias on attention's output. mmseg's follows `qkv_bias`.
        frozen_stages: 0 freezes the embeddings, and n the first n blocks too.
        lora, backend, autocast_dtype, channels_last, cuda_graphs: as for `SwinBackbone`.
    """

    kind = "ViT"
    sizes = VIT_SIZES

    def __init__(
        self,
        img_size: int | Sequence[int] | None = None,
        patch_size: int | Sequence[int] | None = None,
        patch_pad: str | int | Sequence[int] | None = "corner",
        in_channels: int = 3,
        embed_dims: int | None = None,
        num_layers: int | None = None,
        num_heads: int | None = None,
        mlp_ratio: float = 4,
        out_origin: bool = False,
        out_indices: int | Sequence[int] | None = None,
        qkv_bias: bool = True,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
        with_cls_token: bool | None = None,
        output_cls_token: bool = False,
        norm_cfg: dict[str, Any] | None = None,
        act_cfg: dict[str, Any] | None = None,
        patch_norm: bool = False,
        patch_bias: bool | None = None,
        pre_norm: bool | None = None,
        final_norm: bool | Literal["all"] | None = None,
        interpolate_mode: str = "bicubic",
        num_fcs: int = 2,
        norm_eval: bool = False,
        with_cp: bool = False,
        frozen_exclude: Sequence[str] = ("all",),
        pretrained: str | None = None,
        init_cfg: Any = None,
        *,
        arch: str = "base",
        family: str | None = None,
        pyramid: bool = False,
        token_stride: int | None = None,
        window_size: int | None = None,
        global_indices: Sequence[int] | None = None,
        use_rel_pos: bool | None = None,
        pretrain_img_size: int | Sequence[int] | None = None,
        interpolate_antialias: bool | None = None,
        rope_base: float | None = None,
        num_register_tokens: int | None = None,
        layer_scale: float | None = None,
        mlp_channels: int | None = None,
        proj_bias: bool | None = None,
        frozen_stages: int = -1,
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
        require_choice("family", family, VIT_FAMILIES)
        require_rates(
            drop_rate=drop_rate, attn_drop_rate=attn_drop_rate, drop_path_rate=drop_path_rate
        )
        self.family = family
        self.settings = settings = VIT_FAMILIES[family].override(
            img_size=img_size,
            pretrain_img_size=pretrain_img_size,
            patch_size=patch_size,
            patch_bias=patch_bias,
            proj_bias=proj_bias,
            with_cls_token=with_cls_token,
            num_register_tokens=num_register_tokens,
            pre_norm=pre_norm,
            final_norm=final_norm,
            norm_cfg=norm_cfg,
            act_cfg=act_cfg,
            layer_scale=layer_scale,
            interpolate_antialias=interpolate_antialias,
            rope_base=rope_base,
            window_size=window_size,
            use_rel_pos=use_rel_pos,
        )
        named_width, named_depth, named_heads = _SIZES_BY_NAME[arch.lower()]
        self.embed_dims = channels = named_width if embed_dims is None else embed_dims
        self.num_blocks = depth = named_depth if num_layers is None else num_layers
        self.num_heads = named_heads if num_heads is None else num_heads
        require_heads(channels, self.num_heads)
        self.patch_size = patch = to_pair("patch_size", settings.patch_size)
        self.patch_pad = _resolve_padding(patch_pad)
        self.num_prefix_tokens = settings.with_cls_token + settings.num_register_tokens
        self.interpolate_mode = interpolate_mode
        self.out_origin = out_origin
        self.output_cls_token = output_cls_token
        self.pyramid = pyramid
        self.frozen_exclude = tuple(frozen_exclude)
        self.frozen_stages = frozen_stages
        self._plan_outputs(out_indices, token_stride)
        self._check_combination()

        def grid_of(name: str, size: int | Sequence[int]) -> tuple[int, int]:
            height, width = to_pair(name, size)
            if height < patch[0] or width < patch[1]:
                raise ValueError(f"{name}={size} is smaller than a patch of {patch}")
            return height // patch[0], width // patch[1]

        def make_tokens(count: int) -> nn.Parameter | None:
            return nn.Parameter(torch.zeros(1, count, channels)) if count else None

        make_norm = functools.partial(build_norm, settings.norm_cfg, backend=backend)
        image_grid = grid_of("img_size", settings.img_size)
        self.pos_grid = grid_of(
            "pretrain_img_size", settings.pretrain_img_size or settings.img_size
        )
        # mmseg keeps the class token and its position even where it does not use them.
        class_rows = int(settings.with_cls_token or family is None)
        self.cls_token = make_tokens(class_rows)
        self.reg_token = make_tokens(settings.num_register_tokens)
        positions = 0 if settings.rope_base else class_rows + math.prod(self.pos_grid)
        self.pos_embed = make_tokens(positions)
        self.patch_embed = PatchEmbed(
            in_channels,
            channels,
            patch,
            make_norm(channels) if patch_norm else None,
            settings.patch_bias,
            "same" if patch_pad == "same" else "corner",
        )
        self.drop_after_pos = nn.Dropout(drop_rate)
        self.pre_norm = make_norm(channels) if settings.pre_norm else None

        if global_indices is None:
            global_indices = quarter_ends(depth)
        if global_indices:
            global_indices = resolve_indices("global_indices", global_indices, depth)
        hidden_channels = mlp_channels or int(mlp_ratio * channels)

        def make_attention(index: int) -> Attention:
            options: dict[str, Any] = dict(
                qkv_bias=qkv_bias,
                attn_drop_rate=attn_drop_rate,
                proj_drop_rate=drop_rate,
                backend=backend,
            )
            window = 0 if index in global_indices else settings.window_size
            extent = (window, window) if window else image_grid
            rel_pos_grid = extent if settings.use_rel_pos else None
            attn = (
                GridAttention(channels, self.num_heads, window, rel_pos_grid, **options)
                if window or rel_pos_grid
                else GlobalAttention(channels, self.num_heads, **options)
            )
            if not (qkv_bias if settings.proj_bias is None else settings.proj_bias):
                attn.proj.register_parameter("bias", None)
            return attn

        drop_paths = torch.linspace(0, drop_path_rate, depth, device="cpu").tolist()
        self.blocks = nn.ModuleList(
            Block(
                channels,
                make_attention(index),
                build_mlp(channels, hidden_channels, settings.act_cfg, drop_rate, backend, num_fcs),
                make_norm,
                drop_path,
                settings.layer_scale or None,
                with_cp=with_cp,
                drops_attention=family is not None,
            )
            for index, drop_path in enumerate(drop_paths)
        )
        self.norm = make_norm(channels) if settings.final_norm else None
        self.unstored_arguments = dict(
            family=family,
            num_heads=self.num_heads,
            norm_cfg=settings.norm_cfg,
            act_cfg=settings.act_cfg,
            with_cls_token=settings.with_cls_token,
            final_norm=settings.final_norm,
            interpolate_mode=interpolate_mode,
            interpolate_antialias=settings.interpolate_antialias,
            rope_base=settings.rope_base,
            window_size=settings.window_size,
            global_indices=global_indices,
            patch_pad=self.patch_pad,
            pyramid=pyramid,
            token_stride=token_stride,
            out_indices=self.out_indices,
            out_origin=out_origin,
        )
        self.choose_trained_parameters(lora)

    def _plan_outputs(self, indices: int | Sequence[int] | None, stride: int | None) -> None:
        if indices is None:
            indices = quarter_ends(self.num_blocks) if self.pyramid else -1
        chosen = sorted(resolve_indices("out_indices", indices, self.num_blocks))
        strides: tuple[Any, ...]
        if self.pyramid:
            if len(chosen) not in (1, 4):
                raise ValueError(f"pyramid=True needs one or four out_indices, not {indices}")
            self.out_indices = tuple(chosen * (4 // len(chosen)))
            stride = stride or 2 ** round(math.log2(max(self.patch_size)))
            require_choice("with pyramid=True, token_stride", stride, PYRAMID_STRIDES)
            strides = PYRAMID_STRIDES
        else:
            self.out_indices = tuple(dict.fromkeys(chosen))
            rows, columns = to_pair("token_stride", stride) if stride else self.patch_size
            each = rows if rows == columns else (rows, columns)
            strides = (each,) * (self.out_origin + len(self.out_indices))
        self.token_stride = stride
        self.out_strides = strides
        self.out_channels = (self.embed_dims,) * len(strides)
        # A neck expects the maps of a pyramid at one scale.
        normalises_all = self.pyramid or self.settings.final_norm == "all"
        normed = {i for i in self.out_indices if normalises_all or i == self.num_blocks - 1}
        self.normed_indices = tuple(normed) if self.settings.final_norm else ()

    def _check_combination(self) -> None:
        settings = self.settings
        require_choice("final_norm", settings.final_norm, (False, True, "all"))
        require_choice("interpolate_mode", self.interpolate_mode, _INTERPOLATE_MODES)
        if settings.window_size < 0:
            raise ValueError(f"window_size must not be negative, and is {settings.window_size}")
        if self.frozen_stages > self.num_blocks:
            raise ValueError(f"frozen_stages={self.frozen_stages} exceeds {self.num_blocks} blocks")
        if self.output_cls_token and not settings.with_cls_token:
            raise ValueError("output_cls_token=True needs with_cls_token=True")
        if (settings.window_size or settings.use_rel_pos) and (
            self.num_prefix_tokens or settings.rope_base
        ):
            raise ValueError(
                "window_size and use_rel_pos work on patches alone: they need "
                "with_cls_token=False, num_register_tokens=0 and rope_base=0"
            )
        if settings.rope_base and self.embed_dims // self.num_heads % 4:
            raise ValueError("rope_base needs embed_dims / num_heads to be a multiple of 4")
        if self.token_stride and self.patch_pad != "corner":
            raise ValueError("pyramid and token_stride line up only with patch_pad='corner'")
        if self.pyramid and self.out_origin:
            raise ValueError("pyramid=True returns four maps, so out_origin must be False")

    def extract(self, image: Tensor) -> tuple[Any, ...]:
        patches = self.patch_embed(self._fit(image))
        grid = patches.shape[1], patches.shape[2]
        context = []
        if self.settings.rope_base:
            head_size, base = self.embed_dims // self.num_heads, self.settings.rope_base
            context.append(grid_rotation(patches, self.num_prefix_tokens, head_size, base))
        x = self.drop_after_pos(self._to_tokens(patches, grid))
        if self.pre_norm is not None:
            x = self.pre_norm(x)

        levels = [self._read_out(x, grid, None)] if self.out_origin else []
        for index, block in enumerate(self.blocks):
            if index > self.out_indices[-1]:
                break
            x = block(x, *context)
            if index in self.out_indices:
                norm = self.norm if index in self.normed_indices else None
                level = self._read_out(x, grid, norm)
                levels += [level for wanted in self.out_indices if wanted == index]

        maps = [level[0] for level in levels]
        if self.pyramid:
            maps = self._to_pyramid(maps, (image.shape[2], image.shape[3]))
        if self.output_cls_token:
            return tuple([each, level[1]] for each, level in zip(maps, levels, strict=True))
        return tuple(maps)

    def _fit(self, image: Tensor) -> Tensor:
        """Apply `token_stride`, or a fixed `patch_pad`, after which partial patches are cut off."""
        if self.token_stride and self.patch_size != (self.token_stride, self.token_stride):
            return fit_patches_to_stride(image, self.patch_size, self.token_stride)
        if isinstance(self.patch_pad, str):
            return image
        (top, left), (rows, columns) = self.patch_pad, self.patch_size
        height, width = image.shape[2] + 2 * top, image.shape[3] + 2 * left
        if height < rows or width < columns:
            raise ValueError(
                f"with patch_pad={self.patch_pad}, an image of shape {tuple(image.shape)} "
                f"holds no whole patch of {self.patch_size}"
            )
        return F.pad(image, (left, left - width % columns, top, top - height % rows))

    def _to_tokens(self, patches: Tensor, grid: tuple[int, int]) -> Tensor:
        """Add positions. Tokens stay (B, H, W, C) unless others have to go in front of them."""
        cls_token = self.cls_token
        if self.pos_embed is not None:
            positions = self.pos_embed
            if cls_token is not None:
                cls_position, positions = positions.split([1, positions.shape[1] - 1], 1)
                cls_token = cls_token + cls_position
            antialias = self.settings.interpolate_antialias
            patches = patches + resample_positions(
                positions, self.pos_grid, grid, self.interpolate_mode, antialias
            )
        if not self.num_prefix_tokens:
            return patches
        prefix = [cls_token if self.settings.with_cls_token else None, self.reg_token]
        tokens = [each.expand(patches.shape[0], -1, -1) for each in prefix if each is not None]
        return torch.cat([*tokens, patches.flatten(1, 2)], 1)

    def _read_out(
        self, x: Tensor, grid: tuple[int, int], norm: nn.Module | None
    ) -> tuple[Tensor, Tensor | None]:
        """The map, and the class token if it is wanted."""
        cls_token = None
        if self.output_cls_token:
            cls_token = x[:, 0] if norm is None else norm(x[:, 0])
        if self.num_prefix_tokens:
            x = x[:, self.num_prefix_tokens :].unflatten(1, grid)
        return to_feature_map(x, norm, self.channels_last), cls_token

    def _to_pyramid(self, maps: list[Tensor], image_size: tuple[int, int]) -> list[Tensor]:
        assert self.token_stride is not None
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return [
            change_stride(x, self.token_stride, stride, image_size).contiguous(memory_format=layout)
            for x, stride in zip(maps, PYRAMID_STRIDES, strict=True)
        ]

    def frozen_parts(self) -> Iterable[nn.Module | nn.Parameter]:
        parts: list[nn.Module | nn.Parameter | None] = []
        if self.frozen_stages >= 0:
            parts += [self.cls_token, self.reg_token, self.pos_embed, self.patch_embed]
            parts += [self.drop_after_pos, self.pre_norm]
        # What no output depends on gets no gradient, and DDP would wait for one.
        last = self.out_indices[-1]
        parts += [
            block for i, block in enumerate(self.blocks) if not self.frozen_stages <= i <= last
        ]
        if not self.normed_indices or self.frozen_stages == self.num_blocks:
            parts.append(self.norm)
        if not self.settings.with_cls_token:
            parts.append(self.cls_token)
        if "all" not in self.frozen_exclude:
            parts += [
                parameter
                for name, parameter in self.named_parameters()
                if not any(kept in name or kept in stock_name(name) for kept in self.frozen_exclude)
            ]
        return [part for part in parts if part is not None]

    def layer_depth(self, parameter_name: str) -> int:
        part, *path = parameter_name.split(".")
        if part == "blocks":
            return int(path[0]) + 1
        return self.num_blocks + 1 if part == "norm" else 0

    def reset_parameters(self) -> None:
        for tokens in (self.cls_token, self.reg_token, self.pos_embed):
            if tokens is not None:
                nn.init.trunc_normal_(tokens, std=0.02)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
            elif isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
            elif isinstance(module, nn.LayerNorm):
                module.reset_parameters()
            elif isinstance(module, LayerScale):
                nn.init.constant_(module.gamma, module.init_value)
            elif isinstance(module, GridAttention):
                for table in module.parameters(recurse=False):
                    nn.init.zeros_(table)
            if isinstance(module, nn.Linear | nn.Conv2d) and module.bias is not None:
                nn.init.zeros_(module.bias)


def quarter_ends(depth: int) -> list[int]:
    """The last block of each quarter."""
    return [math.ceil(depth * quarter / 4) - 1 for quarter in (1, 2, 3, 4)]


def _resolve_padding(patch_pad: str | int | Sequence[int] | None) -> str | tuple[int, int]:
    if isinstance(patch_pad, str):
        require_choice("patch_pad", patch_pad, ("corner", "same"))
        return patch_pad
    if patch_pad is None or isinstance(patch_pad, int):
        return patch_pad or 0, patch_pad or 0
    return patch_pad[0], patch_pad[-1]
