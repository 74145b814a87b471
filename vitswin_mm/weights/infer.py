"""The constructor arguments of the backbone that a checkpoint came from."""

from collections.abc import Mapping
from typing import Any

from .architecture import guess_family, shape_arguments
from .layouts import MMSEG_VIT
from .positions import EMBEDDINGS, find_grid
from .settings import assume
from .translate import STEM, Weights, is_swin

_NAMED_BY_ARCH = ("embed_dims", "depths", "num_layers", "num_heads")


def infer_arguments(weights: Weights, overrides: Mapping[str, Any]) -> dict[str, Any]:
    tensors = weights.tensors
    usual = assume(weights) | weights.habits
    if not is_swin(tensors) and overrides.get("family") not in (None, guess_family(tensors)):
        usual = {name: usual[name] for name in usual.keys() & {"num_heads"}}
    arguments = usual | shape_arguments(tensors) | weights.stated
    if overrides.get("pyramid", arguments.get("pyramid")) != arguments.get("pyramid"):
        arguments.pop("out_indices", None)  # They were chosen for the other kind of output.
    if not is_swin(tensors):
        family = None if weights.layout is MMSEG_VIT else guess_family(tensors)
        arguments["family"] = overrides.get("family", arguments.get("family", family))
    for name in tensors.keys() & EMBEDDINGS:
        grid, patch = find_grid(weights, name), tensors[STEM].shape[2:]
        has_two_sizes = is_swin(tensors) or arguments["family"] in ("sam", "vitdet")
        size = "pretrain_img_size" if has_two_sizes or "img_size" in arguments else "img_size"
        arguments[size] = grid[0] * patch[0], grid[1] * patch[1]
    if "arch" in overrides:
        return {k: v for k, v in arguments.items() if k not in _NAMED_BY_ARCH} | dict(overrides)
    arguments |= overrides
    needed = ("num_heads", "window_size") if is_swin(tensors) else ("num_heads",)
    if unknown := [name for name in needed if name not in arguments]:
        raise ValueError(f"it does not say what {unknown[0]} is: pass that to from_pretrained")
    return arguments
