"""Fitting translated weights to a backbone, or saying why they do not fit."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .adapters import adapted_layers, fit_adapters
from .architecture import Sizes, describe, shape_arguments
from .layouts import MMSEG_VIT, OURS
from .positions import EMBEDDINGS, Grid, fit_embedding, fit_relative
from .report import LoadReport, summarise
from .settings import DECISIVE, assume, differences
from .stem import Bands, default_bands, fit_stem
from .translate import STEM, Weights, indices, is_swin

PUBLISHED_STAGES = 4
_STEM_BIAS = "patch_embed.projection.bias"
_RELATIVE = re.compile(r"\.(relative_position_bias_table|rel_pos_[hw])$")


@dataclass
class Target:
    """The backbone that is to be filled. Nothing here changes its tensors."""

    tensors: dict[str, Tensor]
    pos_grid: Grid
    arguments: dict[str, Any]
    sizes: Sizes
    frozen: set[str]


def adapt(
    weights: Weights, target: Target, source: str, bands: Bands | None = None, strict: bool = True
) -> LoadReport:
    """Leave in `weights` the target's tensors, in its shapes, except those reported as new."""
    theirs, ours = dict(weights.tensors), target.tensors
    if STEM not in ours:  # An adapter or wrapper has renamed it.
        raise ValueError(f"the backbone no longer has {STEM}")
    report = LoadReport(source, weights.layout.name, describe(theirs, target.sizes))
    assumed = assume(weights)
    comparable = is_swin(theirs) == is_swin(ours) and len(theirs[STEM]) == len(ours[STEM])
    if comparable:
        if merged := fit_adapters(
            weights, adapted_layers(ours), target.arguments.get("lora_scale")
        ):
            report.adapted.append(f"{merged} LoRA adapters merged into their layers")
        _fit_shapes(weights, target, bands, report)
        _fit_biases(weights, target, report)
        _set_aside_optional_parts(weights.tensors, ours, report)
    if problems := _problems(weights.tensors, ours, report.new):
        raise ValueError(_explain(theirs, target, problems))
    _compare_settings(weights, assumed, target, strict, report)

    report.unused += weights.leftovers
    if weights.unknown:
        report.warnings.append(f"not recognised, and left out: {summarise(weights.unknown)}")
    total = sum(tensor.numel() for tensor in ours.values())
    report.filled = 1 - sum(ours[name].numel() for name in report.new) / total
    return report


def _fit_shapes(weights: Weights, target: Target, bands: Bands | None, report: LoadReport) -> None:
    tensors, ours = weights.tensors, target.tensors
    channels = ours[STEM].shape[1]
    if bands is not None or tensors[STEM].shape[1] != channels:
        bands = default_bands(channels) if bands is None else bands
        tensors[STEM] = fit_stem(tensors[STEM], channels, bands)
        report.adapted.append(f"stem from RGB to bands={list(bands)}")
        if not all(bands) and STEM in target.frozen:
            report.warnings.append("the stem is frozen, so channels with no band have no effect")
    for name in [name for name in tensors if name in ours]:
        if name in EMBEDDINGS:
            fit_embedding(weights, name, ours[name], target.pos_grid, target.arguments, report)
        elif _RELATIVE.search(name) and len(tensors[name]) != len(ours[name]):
            tensors[name] = fit_relative(name, tensors[name], ours[name], report)


def _fit_biases(weights: Weights, target: Target, report: LoadReport) -> None:
    """Biases that one side was built without. The function stays the checkpoint's."""
    tensors, ours = weights.tensors, target.tensors
    optional = [".attn.qkv.bias", ".attn.q_bias", ".attn.v_bias"]
    if not is_swin(ours):
        optional.append(".attn.proj.bias")
        if weights.layout in (OURS, MMSEG_VIT) or "pre_norm.weight" in tensors:
            optional.append(_STEM_BIAS)  # Elsewhere only CLIP goes without.
    for ending in optional:
        wanted = [name for name in ours if name.endswith(ending)]
        if wanted and not any(name.endswith(ending) for name in tensors):
            tensors.update({name: torch.zeros_like(ours[name]) for name in wanted})
            report.adapted.append(f"zeros for {ending.lstrip('.')}, which it does not have")
    # mmseg's ViT has no patch bias by default. A constant survives resampling, but not a norm.
    folds = {_STEM_BIAS, "pos_embed"} <= tensors.keys() and "patch_embed.norm.weight" not in ours
    if folds and _STEM_BIAS not in ours:
        positions = tensors["pos_embed"] = tensors["pos_embed"].to(ours[STEM].dtype, copy=True)
        positions[:, -target.pos_grid[0] * target.pos_grid[1] :] += tensors.pop(_STEM_BIAS)
        report.adapted.append("patch bias added to the position embedding")


def _set_aside_optional_parts(
    tensors: dict[str, Tensor], ours: dict[str, Tensor], report: LoadReport
) -> None:
    """Parts that only one side has, and whose absence is no damage. Half a part is damage."""
    either = {rf"{name.partition('.')[0]}\." for name in tensors | ours if name.startswith("norm")}
    may_be_new, may_be_unused = [*either, r".*\.rel_pos_[hw]$"], [*either, "cls_token"]
    may_be_new += [re.escape(f"{layer}.lora_") for layer in adapted_layers(ours)]
    if is_swin(ours):
        their_count, our_count = (len(indices(names, "stages.")) for names in (tensors, ours))
        last = min(their_count, our_count) - 1
        further = "|".join(map(str, range(last + 1, max(their_count, our_count))))
        beyond = rf"stages\.({last}\.downsample|{further})\."
        if further and their_count > our_count:
            may_be_unused.append(beyond)
        elif further and their_count >= PUBLISHED_STAGES:
            may_be_new.append(beyond)

    def only_in(holder: dict[str, Tensor], other: dict[str, Tensor], parts: list[str]) -> list[str]:
        absent = [part for part in map(re.compile, parts) if not any(map(part.match, other))]
        return [name for name in holder if any(part.match(name) for part in absent)]

    report.new, report.unused = (
        only_in(ours, tensors, may_be_new),
        only_in(tensors, ours, may_be_unused),
    )
    for name in report.unused:
        del tensors[name]


def _problems(tensors: dict[str, Tensor], ours: dict[str, Tensor], new: list[str]) -> list[str]:
    groups = {
        "missing": [name for name in ours if name not in tensors and name not in new],
        "without a place in the backbone": [name for name in tensors if name not in ours],
        "of another shape": [
            f"{name} {tuple(tensors[name].shape)} for {tuple(tensor.shape)}"
            for name, tensor in ours.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    }
    return [
        f"{len(names)} {title}: {', '.join(names[:3])}{', ...' * (len(names) > 3)}"
        for title, names in groups.items()
        if names
    ]


def _explain(theirs: dict[str, Tensor], target: Target, problems: list[str]) -> str:
    lines = [
        f"it holds {describe(theirs, target.sizes)}, and the backbone is "
        f"{describe(target.tensors, target.sizes)}."
    ]
    if is_swin(theirs) == is_swin(target.tensors):
        ours = shape_arguments(target.tensors)
        other = [f"{k}={v}" for k, v in shape_arguments(theirs).items() if ours.get(k) != v]
        lines += [f"Unlike the backbone, it has {', '.join(other)}"] if other else []
    return "\n  ".join(lines + problems)


def _compare_settings(
    weights: Weights, assumed: dict[str, Any], target: Target, strict: bool, report: LoadReport
) -> None:
    stated = differences(weights.stated, target.arguments)
    if strict and (decisive := [text for name, text in stated.items() if name in DECISIVE]):
        raise ValueError(
            f"it was trained with {'; '.join(decisive)}. Set that in the backbone's config, or "
            "strict=False in init_cfg if the change is meant."
        )
    report.warnings += [f"it was trained with {text}" for text in stated.values()]
    usual = differences(assumed, target.arguments)
    report.warnings += [f"such weights usually go with {text}" for text in usual.values()]
