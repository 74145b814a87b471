"""LoRA's low-rank pairs among a backbone's weights."""

from collections.abc import Iterable

from .translate import Weights

_DOWN, _UP = ".lora_A.default.weight", ".lora_B.default.weight"


def adapted_layers(names: Iterable[str]) -> list[str]:
    return [name.removesuffix(_UP) for name in names if name.endswith(_UP)]


def fit_adapters(weights: Weights, kept: Iterable[str] = (), scale: float | None = None) -> int:
    """Merge each pair into its layer, except in `kept` layers, whose pairs will run at `scale`.

    Returns how many were merged. Pairs whose scale is not recorded are left as they are.
    """
    tensors, layers = weights.tensors, adapted_layers(weights.tensors)
    if weights.lora_scale is None:
        return 0
    merged = set(layers).difference(kept)
    for layer in layers:
        if layer in merged:
            update = tensors.pop(layer + _UP).float() @ tensors.pop(layer + _DOWN).float()
            tensors[f"{layer}.weight"] = tensors[f"{layer}.weight"] + weights.lora_scale * update
        elif scale is not None and scale != weights.lora_scale:
            tensors[layer + _UP] = tensors[layer + _UP] * (weights.lora_scale / scale)
    return len(merged)
