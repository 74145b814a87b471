"""What the shapes of a backbone's tensors say about its constructor arguments.

The tensors may come from a damaged file, so nothing but the stem is taken to be there.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .translate import STEM, indices, is_swin

Tensors = Mapping[str, Tensor]
Sizes = Mapping[str, tuple[Any, ...]]


def shape_arguments(tensors: Tensors) -> dict[str, Any]:
    width, in_channels, rows, columns = tensors[STEM].shape
    return dict(
        embed_dims=width,
        in_channels=in_channels,
        patch_size=rows if rows == columns else (rows, columns),
        patch_norm="patch_embed.norm.weight" in tensors,
        qkv_bias=bool(_shape(tensors, r"\.attn\.(qkv\.|q_)bias")),
        **(_swin_arguments(tensors) if is_swin(tensors) else _vit_arguments(tensors)),
    )


def describe(tensors: Tensors, sizes: Sizes) -> str:
    """Such as 'Swin-T (width 96, depths 2-2-6-2)'. `sizes` maps a name to width and depth."""
    arguments = shape_arguments(tensors)
    width = arguments["embed_dims"]
    if is_swin(tensors):
        kind, depth = "SwinV2" if arguments["version"] == 2 else "Swin", arguments["depths"]
        extent = f"depths {'-'.join(map(str, depth))}"
    else:
        kind, depth = "ViT", arguments["num_layers"]
        extent = f"{depth} blocks"
    letters = [f"-{name[0].upper()}" for name, size in sizes.items() if size[:2] == (width, depth)]
    return f"{kind}{''.join(letters)} (width {width}, {extent})"


def window_of(table_rows: int) -> int:
    """A bias table has a row for each of the (2 * window - 1) ** 2 offsets."""
    side = math.isqrt(table_rows)
    if side * side != table_rows or side % 2 == 0:
        raise ValueError(f"its bias table of {table_rows} rows is not for a square window")
    return (side + 1) // 2


def guess_family(tensors: Tensors) -> str:
    """The ViT family whose tensors are these."""
    if "pos_embed" not in tensors and "cls_token" in tensors:
        return "dinov3"
    if "pre_norm.weight" in tensors:
        return "clip"
    if "cls_token" not in tensors and "norm.weight" not in tensors:
        positions = (_shape(tensors, "^pos_embed") or (0, 0))[1]
        return "sam" if math.isqrt(positions) ** 2 == positions else "vitdet"
    if _shape(tensors, r"\.ls1\."):
        return "dinov2_reg" if "reg_token" in tensors else "dinov2"
    return "vit"


def _shape(tensors: Tensors, pattern: str) -> tuple[int, ...]:
    """That of the first tensor whose name has the pattern, or () if there is none."""
    return next((tuple(t.shape) for name, t in tensors.items() if re.search(pattern, name)), ())


def _swin_arguments(tensors: Tensors) -> dict[str, Any]:
    stages = indices(tensors, "stages.")
    arguments: dict[str, Any] = dict(
        version=2 if _shape(tensors, r"\.logit_scale$") else 1,
        depths=tuple(len(indices(tensors, f"stages.{stage}.blocks.")) for stage in stages),
        use_abs_pos_embed="absolute_pos_embed" in tensors,
    )
    # Hidden widths are rounded down, least so in the last stage.
    if hidden := _shape(tensors, rf"^stages\.{max(stages, default=0)}\..*\.mlp\.fc1\.weight"):
        arguments["mlp_ratio"] = hidden[0] / hidden[1]
    tables = [_shape(tensors, rf"^stages\.{stage}\..*_bias_table$") for stage in stages]
    scales = [_shape(tensors, rf"^stages\.{stage}\..*logit_scale$") for stage in stages]
    if all(tables):
        arguments["num_heads"] = tuple(heads for _, heads in tables)
        arguments["window_size"] = tuple(window_of(rows) for rows, _ in tables)
    elif all(scales):
        arguments["num_heads"] = tuple(shape[0] for shape in scales)
    return arguments


def _vit_arguments(tensors: Tensors) -> dict[str, Any]:
    blocks = indices(tensors, "blocks.")
    arguments: dict[str, Any] = dict(
        num_layers=len(blocks),
        patch_bias="patch_embed.projection.bias" in tensors,
        proj_bias=bool(_shape(tensors, r"\.attn\.proj\.bias")),
        pre_norm="pre_norm.weight" in tensors,
        final_norm="norm.weight" in tensors,
        layer_scale=float(bool(_shape(tensors, r"\.ls1\."))),
        num_register_tokens=(_shape(tensors, "^reg_token") or (0, 0))[1],
        num_fcs=2 + len(indices(tensors, "blocks.0.mlp.act.")),
    )
    if "cls_token" not in tensors:
        arguments |= dict(with_cls_token=False, use_rel_pos=False, window_size=0)
    inner, outer = _shape(tensors, r"\.fc1\.weight"), _shape(tensors, r"\.fc2\.weight")
    if inner and outer:
        arguments["mlp_channels"] = outer[1]
        if inner[0] == 2 * outer[1]:
            arguments["act_cfg"] = dict(type="SwiGLU")
    tables = [
        [_shape(tensors, rf"^blocks\.{i}\..*rel_pos_{axis}") for axis in "hw"] for i in blocks
    ]
    if tables and all(map(all, tables)):
        grids = [((rows[0] + 1) // 2, (columns[0] + 1) // 2) for rows, columns in tables]
        arguments["num_heads"] = len(tensors[STEM]) // tables[0][0][1]
        arguments |= _grid_attention(grids, tensors[STEM].shape[2:])
    return arguments


def _grid_attention(grids: list[tuple[int, int]], patch: tuple[int, ...]) -> dict[str, Any]:
    """Windowed blocks store offsets within a window, and the fewer global ones within the image."""
    (window, _), *others = Counter(sorted(grids)).most_common()
    image = others[0][0] if others else window
    return dict(
        use_rel_pos=True,
        window_size=window[0] if others else 0,
        global_indices=[index for index, grid in enumerate(grids) if grid == image],
        img_size=(image[0] * patch[0], image[1] * patch[1]),
    )
