"""Finding the backbone in a checkpoint, and giving its tensors our names and channel order."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .layouts import DERIVED, LAYOUTS, OURS, TASK_PARTS, Layout
from .record import RECORD_KEY, read_record

STEM = "patch_embed.projection.weight"
_BACKBONE_PART = re.compile(
    r"(stages|blocks|patch_embed|pre_norm|norm\d*)\.|(cls_token|reg_token|(absolute_)?pos_embed)$"
)


@dataclass
class Weights:
    """A backbone's weights under our names.

    Attributes:
        tensors: these may be the checkpoint's own, so they are replaced and never changed.
        pieces: tensors that the checkpoint holds in parts or in another order, as views that
            list the values in ours. `tensors` has only their shape, so no copy is in memory.
        leftovers: the checkpoint's keys for heads and other parts of a whole model.
        unknown: its keys beside the backbone's that no layout accounts for.
        stated: the constructor arguments that it states, or that its buffers give away.
        habits: how its library runs any weights, which `from_pretrained` copies.
        pos_grid: the grid of its position embedding, where it says so.
        lora_scale: the factor on its adapters' updates, where it says so.
    """

    layout: Layout
    tensors: dict[str, Tensor] = field(default_factory=dict)
    pieces: dict[str, list[Tensor]] = field(default_factory=dict)
    leftovers: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    stated: dict[str, Any] = field(default_factory=dict)
    habits: dict[str, Any] = field(default_factory=dict)
    pos_grid: tuple[int, int] | None = None
    lora_scale: float | None = None

    def take(self, name: str) -> Tensor:
        if name not in self.pieces:
            return self.tensors[name]
        return self.copy_to(name, self.pieces[name][0].new_empty(self.tensors[name].shape))

    def copy_to(self, name: str, target: Tensor) -> Tensor:
        pieces = self.pieces.get(name, [self.tensors[name]])
        rows = [piece.numel() * len(target) // target.numel() for piece in pieces]
        for part, piece in zip(target.split(rows), pieces, strict=True):
            part.view_as(piece).copy_(piece.detach())
        return target


def recognise(keys: Iterable[str]) -> dict[str, Layout]:
    """The prefix and layout of each backbone among `keys`."""
    keys = list(keys)
    found: dict[str, Layout] = {}
    stems = set()
    for layout in LAYOUTS:
        stem = re.compile(rf"(.+?\.)??(?:{layout.stem})\.weight")
        for match in filter(None, map(stem.fullmatch, keys)):
            prefix = match[1] or ""
            marker = re.compile(f"{re.escape(prefix)}(?:{layout.marker})")
            if match[0] not in stems and any(map(marker.match, keys)):
                found[prefix] = layout
                stems.add(match[0])
    return found


def translate(checkpoint: Mapping[str, Tensor], prefix: str | None = None) -> Weights:
    """`prefix` chooses among several backbones. The checkpoint is left as it is."""
    prefix, layout = _choose_backbone(checkpoint, prefix)
    weights = Weights(layout)
    renames = {rf"^(?:{layout.stem})\.": "patch_embed.projection.", **layout.renames}
    offset_tables = {}
    for key, tensor in checkpoint.items():
        if not key.startswith(prefix):
            weights.leftovers.append(key)
            continue
        name = unwrapped(key.removeprefix(prefix))
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        if name == RECORD_KEY and layout is OURS:
            record = read_record(tensor)
            weights.stated, weights.pos_grid = record["arguments"], tuple(record["pos_grid"])
            weights.lora_scale = weights.stated.pop("lora_scale", None)
        elif table := re.fullmatch(r"stages\.(\d+)\..*\.relative_coords_table", name):
            offset_tables[int(table[1])] = tensor
        elif DERIVED.search(name):
            continue
        elif _BACKBONE_PART.match(name):
            mask = checkpoint.get(f"{key}_mask")  # DINOv3 switches its key bias off with this.
            weights.tensors[name] = tensor if mask is None else tensor * mask
        else:
            (weights.leftovers if TASK_PARTS.match(name) else weights.unknown).append(key)

    _join_projections(weights)
    _shape_embeddings(weights)
    if is_swin(weights.tensors):
        _name_final_norm(weights.tensors)
        if not layout.openmmlab_order:
            _reorder_merging(weights)
    if offset_tables:
        weights.stated |= _swin_v2_windows([offset_tables[i] for i in sorted(offset_tables)])
    return weights


def unwrapped(name: str) -> str:
    """The name that a tensor had before peft wrapped its layer."""
    return name.replace(".base_layer.", ".")


def is_swin(names: Iterable[str]) -> bool:
    return any(name.startswith("stages.") for name in names)


def indices(names: Iterable[str], prefix: str) -> list[int]:
    """The numbers that follow `prefix` in any name, in order."""
    pattern = re.compile(rf"{re.escape(prefix)}(\d+)\.")
    return sorted({int(match[1]) for match in map(pattern.match, names) if match})


def _choose_backbone(keys: Iterable[str], wanted: str | None) -> tuple[str, Layout]:
    found = recognise(keys)
    if not found:
        raise ValueError(
            "it holds no Swin or ViT, with its patch embedding, in a layout known here. "
            f"Its first keys are {list(keys)[:3]}"
        )
    part = f".{wanted.strip('.')}." if wanted else "."
    chosen = [prefix for prefix in found if f".{prefix}".startswith((part, f".module{part}"))]
    if len(chosen) != 1:
        raise ValueError(
            f"it holds backbones under the prefixes {list(found)}, and prefix={wanted!r} "
            "does not choose one"
        )
    return chosen[0], found[chosen[0]]


def _join_projections(weights: Weights) -> None:
    """A set that lacks a piece stays apart, and is then reported as missing."""
    tensors = weights.tensors
    # DINOv3 has no key bias, and in transformers it says `up` even where there is no gate.
    has_key_bias = any(name.endswith(".attn.k.bias") for name in tensors)
    mlp_parts = ("gate", "up") if any(".mlp.gate." in name for name in tensors) else ("up",)

    def join(module: str, whole: str, parts: tuple[str, ...], kind: str) -> None:
        names = [f"{module}.{part}.{kind}" for part in parts]
        if all(name in tensors for name in names):
            pieces = [tensors.pop(name) for name in names]
            weights.pieces[f"{module}.{whole}.{kind}"] = pieces
            shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
            tensors[f"{module}.{whole}.{kind}"] = torch.empty(shape, device="meta")

    for block in {name.partition(".attn.")[0] for name in tensors if ".attn." in name}:
        attn = f"{block}.attn"
        if f"{attn}.logit_scale" in tensors:  # SwinV2 has two biases, and none for keys.
            if (bias := tensors.pop(f"{attn}.qkv.bias", None)) is not None:
                tensors[f"{attn}.q.bias"], _, tensors[f"{attn}.v.bias"] = bias.chunk(3)
            for part in "qv":
                if f"{attn}.{part}.bias" in tensors:
                    tensors[f"{attn}.{part}_bias"] = tensors.pop(f"{attn}.{part}.bias")
        elif f"{attn}.q.bias" in tensors and not has_key_bias:
            tensors[f"{attn}.k.bias"] = torch.zeros_like(tensors[f"{attn}.q.bias"])
        for kind in ("weight", "bias"):
            join(attn, "qkv", ("q", "k", "v"), kind)
            join(f"{block}.mlp", "fc1", mlp_parts, kind)


def _shape_embeddings(weights: Weights) -> None:
    """To (1, tokens, C). An embedding that is saved as a map gives its grid away."""
    for name in weights.tensors.keys() & {"cls_token", "pos_embed", "absolute_pos_embed"}:
        tensor = weights.tensors[name]
        if tensor.ndim == 4:
            tensor = tensor.movedim(1, -1) if name == "absolute_pos_embed" else tensor
            weights.pos_grid = tensor.shape[1], tensor.shape[2]
        if tensor.ndim != 3:
            weights.tensors[name] = tensor.reshape(1, -1, tensor.shape[-1])
    if "reg_token" in weights.tensors and not weights.tensors["reg_token"].numel():
        del weights.tensors["reg_token"]


def _name_final_norm(tensors: dict[str, Tensor]) -> None:
    """A classifier's final norm is the output norm of the last stage."""
    last = indices(tensors, "stages.")[-1]
    for name in tensors.keys() & {"norm.weight", "norm.bias"}:
        tensors.setdefault(name.replace("norm", f"norm{last}"), tensors.pop(name))


def _reorder_merging(weights: Weights) -> None:
    """From channels ordered by (column, row, channel) to (channel, row, column)."""
    tensors = weights.tensors
    for name, tensor in tensors.items():
        stage, _, part = name.partition(".downsample.")
        reduction = tensors.get(f"{stage}.downsample.reduction.weight")
        # SwinV2's norm follows the reduction, and is half as wide.
        if part and reduction is not None and tensor.shape[-1] == reduction.shape[-1]:
            weights.pieces[name] = [tensor.unflatten(-1, (2, 2, -1)).transpose(-1, -3)]
            tensors[name] = tensor.to("meta")


def _swin_v2_windows(tables: list[Tensor]) -> dict[str, list[int]]:
    """Each stage's table ends at log2(1 + 8 * (window - 1) / (pretrained window - 1)) / 3."""
    windows = [(table.shape[1] + 1) // 2 for table in tables]
    ratios = [(math.pow(8, table.max().item()) - 1) / 8 for table in tables]
    sources = [
        round((window - 1) / ratio) + 1 if window > 1 else 1
        for window, ratio in zip(windows, ratios, strict=True)
    ]
    return dict(window_size=windows, pretrained_window_sizes=sources)
