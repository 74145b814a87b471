"""Our weights under the names of mmdet's and mmseg's own backbones."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from .adapters import fit_adapters
from .architecture import shape_arguments, window_of
from .layouts import OURS, Renames
from .translate import Weights, is_swin, recognise, translate

_MLP: Renames = {
    r"mlp\.fc1\.": "ffn.layers.0.0.",
    r"mlp\.act\.(?=\D)": "ffn.layers.0.1.",
    r"mlp\.act\.(\d+)\.": lambda key: f"ffn.layers.{(int(key[1]) + 1) // 3}.0.",
}
_SWIN: Renames = {r"\.attn\.": ".attn.w_msa.", **_MLP}
_VIT: Renames = {
    r"^blocks\.": "layers.",
    r"^pre_norm\.": "ln_pre.",
    r"^norm\.": "ln1.",
    r"\.norm(\d)\.": r".ln\1.",
    r"attn\.qkv\.": "attn.attn.in_proj_",
    r"attn\.proj\.": "attn.attn.out_proj.",
    **_MLP,
}


def stock_name(name: str, num_fcs: int = 2) -> str:
    for pattern, replacement in (_SWIN if name.startswith("stages.") else _VIT).items():
        name = re.sub(pattern, replacement, name)
    return name.replace("mlp.fc2.", f"ffn.layers.{num_fcs - 1}.")


def to_stock(checkpoint: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Convert each of our backbones in a state dict, and keep all else."""
    prefixes = [prefix for prefix, layout in recognise(checkpoint).items() if layout is OURS]
    if not prefixes:
        raise ValueError("it holds no SwinBackbone or ViTBackbone")
    converted = {k: tensor for k, tensor in checkpoint.items() if not k.startswith(tuple(prefixes))}
    for prefix in prefixes:
        weights = translate({k: t for k, t in checkpoint.items() if k.startswith(prefix)})
        fit_adapters(weights)
        _require_stock_architecture(weights)
        tensors = _swin(weights.tensors) if is_swin(weights.tensors) else _vit(weights.tensors)
        num_fcs = shape_arguments(weights.tensors).get("num_fcs", 2)
        converted |= {prefix + stock_name(name, num_fcs): t for name, t in tensors.items()}
    return converted


def _require_stock_architecture(weights: Weights) -> None:
    arguments, swin = shape_arguments(weights.tensors) | weights.stated, is_swin(weights.tensors)
    windows = arguments.get("window_size", 0)
    foreign = {
        "SwinV2": arguments.get("version") == 2,
        "a window size for each stage": swin and len(set(windows or ())) > 1,
        "windowed blocks": not swin and windows,
        "relative positions": arguments.get("use_rel_pos"),
        "rotary positions": arguments.get("rope_base"),
        "register tokens": arguments.get("num_register_tokens"),
        "SwiGLU": arguments.get("act_cfg", {}).get("type") == "SwiGLU",
        "pyramid=True": arguments.get("pyramid"),
        "token_stride": arguments.get("token_stride"),
        "final_norm='all'": arguments.get("final_norm") == "all",
        "adapters that are not merged": any("lora_" in name for name in weights.tensors),
    }
    if used := [feature for feature, is_used in foreign.items() if is_used]:
        raise ValueError(f"the stock backbones have no counterpart of {', '.join(used)}")


def _swin(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Stock saves, for each pair of a window's tokens, its row of the bias table."""
    tensors = dict(tensors)
    for name in [name for name in tensors if name.endswith("_bias_table")]:
        window = window_of(len(tensors[name]))
        steps = torch.arange(window)
        places = (steps[:, None] * (2 * window - 1) + steps).flatten()
        tensors[name.replace("bias_table", "index")] = places[:, None] - places + places[-1]
    return tensors


def _vit(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """mmseg has no LayerScale, always a class token, and both of attention's biases or neither."""
    tensors = dict(tensors)
    for name in [name for name in tensors if name.endswith(".gamma")]:
        gamma = tensors.pop(name)
        linear = name.replace("ls1.gamma", "attn.proj").replace("ls2.gamma", "mlp.fc2")
        tensors[f"{linear}.weight"] = tensors[f"{linear}.weight"] * gamma[:, None]
        if f"{linear}.bias" in tensors:
            tensors[f"{linear}.bias"] = tensors[f"{linear}.bias"] * gamma
    if "cls_token" not in tensors:
        tensors["cls_token"] = torch.zeros_like(tensors["pos_embed"][:, :1])
        tensors["pos_embed"] = torch.cat([tensors["cls_token"], tensors["pos_embed"]], 1)
    if any(name.endswith(("attn.qkv.bias", "attn.proj.bias")) for name in tensors):
        for name in [name for name in tensors if re.search(r"attn\.\w+\.weight$", name)]:
            zeros = tensors[name].new_zeros(len(tensors[name]))
            tensors.setdefault(name.replace(".weight", ".bias"), zeros)
    return tensors
