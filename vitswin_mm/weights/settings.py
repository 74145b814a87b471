"""The arguments that no tensor shows: head count, epsilon, activation, interpolation, windows.

A checkpoint *states* some, in our record or in a config.json. Others can only be *assumed*, from
what is usual for its family and library.
"""

import re
from collections.abc import Mapping
from typing import Any

from .architecture import guess_family, shape_arguments
from .layouts import MMSEG_VIT
from .record import as_plain_data
from .translate import STEM, Weights, is_swin

Arguments = dict[str, Any]

# A difference in one of these gives another function; in one of the others, a close one.
DECISIVE = ("num_heads", "act_cfg", "rope_base", "qk_scale")
_COMPARED = (*DECISIVE, "norm_cfg", "interpolate_antialias", "pretrained_window_sizes")

_GELU, _QUICK_GELU = dict(type="GELU"), dict(type="QuickGELU")
_TANH_GELU = dict(type="GELU", approximate="tanh")
_ACTIVATIONS = {
    "gelu": _GELU,
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "gelu_tanh": _TANH_GELU,
    "quick_gelu": _QUICK_GELU,
    "relu": dict(type="ReLU"),
    "silu": dict(type="SiLU"),
}
# Heads are 64 wide in the published ViTs of any other width.
_HEADS_BY_WIDTH = {1152: 16, 1280: 16, 1408: 16, 1664: 16, 4096: 32}
# These have a plain ViT's keys, and another function.
_TIMM_LOOKALIKES = re.compile(r"^eva02|_(rope|rpn|pe)(_|$)")


def apply_config(weights: Weights, config: Mapping[str, Any]) -> None:
    """Add what the config.json of timm or transformers states."""
    if "architecture" in config:
        _apply_timm(weights, config)
    elif "model_type" in config:
        # A whole CLIP, SAM or Mask2Former nests the backbone's.
        inner = config.get("vision_config") or config.get("backbone_config")
        _apply_transformers(weights, inner or config)


def assume(weights: Weights) -> Arguments:
    """What is usual for the arguments that the checkpoint leaves open."""
    usual: Arguments = dict(norm_cfg=dict(type="LN"), act_cfg=_GELU)
    shown = shape_arguments(weights.tensors)
    if not is_swin(weights.tensors):
        family, width = guess_family(weights.tensors), shown["embed_dims"]
        if weights.layout is MMSEG_VIT:  # Any family may have been converted to it.
            usual = {}
        elif family == "clip":
            usual["act_cfg"] = _QUICK_GELU
        elif family != "dinov3":
            usual["norm_cfg"] = dict(type="LN", eps=1e-6)
        usual |= weights.layout.usual.get(family, {})
        if width in _HEADS_BY_WIDTH or (width >= 192 and width % 64 == 0):
            usual["num_heads"] = _HEADS_BY_WIDTH.get(width, width // 64)
        if (family, width) == ("dinov3", 1280):
            usual["num_heads"] = 20
    elif weights.layout.openmmlab_order:  # Its config chose these freely.
        usual = {}
    return {name: value for name, value in usual.items() if name not in shown | weights.stated}


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, str]:
    """For each argument on which a checkpoint and a backbone disagree, the two values."""
    found = {}
    for name in _COMPARED:
        if name in theirs and name in ours:
            one, other = _canonical(name, theirs[name]), _canonical(name, ours[name])
            if isinstance(one, list) and isinstance(other, list):  # The stages that both have.
                one, other = one[: len(other)], other[: len(one)]
            if one != other:
                found[name] = f"{name}={one}, where the backbone has {other}"
    return found


def _canonical(name: str, value: Any) -> Any:
    value = as_plain_data(value)
    if isinstance(value, dict):
        kind = value["type"].rpartition(".")[2].replace("LayerNorm", "LN")
        defaults = dict(eps=1e-5) if name == "norm_cfg" else {}
        given = {
            key: value[key] for key in ("eps", "approximate") if value.get(key, "none") != "none"
        }
        return dict(type=kind) | defaults | given
    return value


def _apply_transformers(weights: Weights, config: Mapping[str, Any]) -> None:
    stated, shown = weights.stated, shape_arguments(weights.tensors)
    if "layer_norm_eps" in config:
        stated["norm_cfg"] = dict(type="LN", eps=config["layer_norm_eps"])
    if "act_cfg" in shown:  # DINOv2's gate is SiLU whatever its config says.
        if config.get("use_gated_mlp") and config.get("hidden_act") != "silu":
            raise ValueError(f"its MLP is gated by {config.get('hidden_act')}, and ours by silu")
    elif "hidden_act" in config:
        stated["act_cfg"] = _activation(config["hidden_act"])
    size = config.get("pretrain_image_size") or config.get("image_size")
    if is_swin(weights.tensors):
        if shown["version"] == 2:
            sources = config.get("pretrained_window_sizes")
            _state_swin_v2(weights, config.get("window_size", 7), sources, size or 224)
        _state_grid(weights, size)
        return
    _state_grid(weights, size)
    for ours, theirs in dict(num_heads="num_attention_heads", rope_base="rope_theta").items():
        if theirs in config:
            stated[ours] = config[theirs]
    if "pos_embed" in weights.tensors:
        stated["interpolate_antialias"] = config.get("model_type") == "dinov2_with_registers"
    if "window_size" in config:
        blocks = range(shown["num_layers"])
        windowed = config.get("window_block_indices", blocks)
        whole = config.get("global_attn_indexes", ())
        stated["window_size"] = config["window_size"]
        stated["global_indices"] = [i for i in blocks if i in whole or i not in windowed]


def _apply_timm(weights: Weights, config: Mapping[str, Any]) -> None:
    name, options = config["architecture"], config.get("model_args", {})
    if _TIMM_LOOKALIKES.search(name):
        raise ValueError(f"timm's {name} is not one of the supported families")
    size = options.get("img_size") or config.get("pretrained_cfg", config)["input_size"][1:]
    _state_grid(weights, size)
    stated = weights.stated
    if named := re.match(r"swinv2_.*window(?:(\d+)to)?(\d+)_(?:(\d+)to)?", name):
        sources = options.get("pretrained_window_sizes")
        if named[1] and not sources:
            sources = _windows_within(weights, int(named[1]), int(named[3]))
        _state_swin_v2(weights, options.get("window_size", int(named[2])), sources, size)
    if is_swin(weights.tensors):
        return
    if heads := options.get("num_heads", 16 if "giantopt" in name else None):
        stated["num_heads"] = heads
    if activation := options.get("act_layer", "quick_gelu" if "quickgelu" in name else None):
        stated["act_cfg"] = _activation(activation)
    if name.startswith("samvit"):
        stated["norm_cfg"] = dict(type="LN")  # Its blocks keep torch's epsilon, unlike SAM's own.
    weights.habits["interpolate_antialias"] = True


def _activation(name: str) -> dict[str, str]:
    if name not in _ACTIVATIONS:
        raise ValueError(f"its activation {name!r} is none of {list(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def _grid(weights: Weights, size: Any) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    rows, columns = weights.tensors[STEM].shape[2:]
    return height // rows, width // columns


def _state_grid(weights: Weights, size: Any) -> None:
    if size and not weights.pos_grid:
        weights.pos_grid = _grid(weights, size)


def _windows_within(weights: Weights, window: int, size: Any) -> list[int]:
    """SwinV2's libraries shrink a stage's window to the map that it has at the training size."""
    side, depths = min(_grid(weights, size)), shape_arguments(weights.tensors)["depths"]
    return [max(min(window, side >> stage), 1) for stage in range(len(depths))]


def _state_swin_v2(weights: Weights, window: int, sources: Any, size: Any) -> None:
    windows = weights.stated["window_size"] = _windows_within(weights, window, size)
    pairs = zip(sources or windows, windows, strict=False)
    weights.stated["pretrained_window_sizes"] = [source or own for source, own in pairs]
