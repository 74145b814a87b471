"""Fitting learned positions to another grid or window."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.positions import resample_positions
from .architecture import window_of
from .layouts import MMSEG_VIT, OPENMMLAB_SWIN, OURS
from .report import LoadReport
from .translate import Weights

Grid = tuple[int, int]
EMBEDDINGS = ("pos_embed", "absolute_pos_embed")


def find_grid(weights: Weights, name: str, ours: Grid | None = None) -> Grid:
    """The grid of a position embedding: as stated, or else square, or else the backbone's own."""
    tensors = weights.tensors
    count = tensors[name].shape[1]
    registers = tensors["reg_token"].shape[1] if "reg_token" in tensors else 0
    if weights.pos_grid:
        if count - math.prod(weights.pos_grid) not in (0, 1, 1 + registers):
            raise ValueError(f"its {count} positions do not fit a grid of {weights.pos_grid}")
        return weights.pos_grid
    # How many rows may come before the patches'.
    if name == "absolute_pos_embed":
        leading = {0}
    elif "cls_token" not in tensors:
        leading = {0, 1}  # ViTDet drops MAE's class token, and keeps its position.
    else:  # timm's DeiT III and DINOv2 with registers have no position for the class token.
        leading = {1, 1 + registers, *([0] if "blocks.0.ls1.gamma" in tensors else [])}
    areas = [count - rows for rows in sorted(leading)]
    grids = [(math.isqrt(area),) * 2 for area in areas if math.isqrt(area) ** 2 == area][:1]
    if ours and math.prod(ours) in areas and ours not in grids:
        if weights.layout in (OURS, OPENMMLAB_SWIN, MMSEG_VIT):
            return ours  # As in stock, where such a file comes from the config that loads it.
        grids.append(ours)
    if len(grids) != 1:
        raise ValueError(
            f"it does not say on which grid its {count} positions lie: give "
            "pos_grid=(rows, columns) in init_cfg or to from_pretrained"
        )
    return grids[0][0], grids[0][1]


def fit_embedding(
    weights: Weights,
    name: str,
    target: Tensor,
    grid: Grid,
    arguments: Mapping[str, Any],
    report: LoadReport,
) -> None:
    """Resample the patches' positions. Ours has no rows for registers, so those absorb theirs."""
    tensors, source = weights.tensors, find_grid(weights, name, grid)
    embedding = tensors[name]
    if source == grid and embedding.shape == target.shape:
        if not weights.pos_grid and grid[0] != grid[1]:
            report.warnings.append(f"its positions were taken to lie on the backbone's grid {grid}")
        return
    embedding = _widen(embedding)
    leading = embedding.shape[1] - math.prod(source)
    others, patches = embedding[:, :leading], embedding[:, leading:]
    if source != grid:
        mode = arguments.get("interpolate_mode", "bicubic")
        antialias = arguments.get("interpolate_antialias", False)
        patches = resample_positions(patches, source, grid, mode, antialias).flatten(1, 2)
        report.adapted.append("position grid {}x{} to {}x{}".format(*source, *grid))
    if leading > 1:
        tensors["reg_token"] = tensors["reg_token"] + others[:, 1:]
    if target.shape[1] > patches.shape[1]:
        patches = torch.cat(
            [others[:, :1] if leading else torch.zeros_like(patches[:, :1]), patches], 1
        )
    tensors[name] = patches


def fit_relative(name: str, table: Tensor, target: Tensor, report: LoadReport) -> Tensor:
    """Resample a table with a row for each offset, as stock Swin and as SAM do."""
    if name.endswith("relative_position_bias_table"):
        old, new = window_of(len(table)), window_of(len(target))
        report.adapted.append(f"bias tables from window {old} to {new}")
        source, size = (2 * old - 1, 2 * old - 1), (2 * new - 1, 2 * new - 1)
        return resample_positions(_widen(table)[None], source, size).flatten(0, 2)
    report.adapted.append(f"relative positions from {len(table)} to {len(target)} offsets")
    return F.interpolate(_widen(table).T[None], len(target), mode="linear")[0].T


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
