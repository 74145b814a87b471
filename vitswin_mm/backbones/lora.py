"""Low-rank adapters on a backbone's Linear layers, through peft."""

from collections.abc import Sequence
from typing import Any

from torch import nn


def inject_lora(
    backbone: nn.Module,
    r: int = 8,
    lora_alpha: float | None = None,
    lora_dropout: float = 0.0,
    target_modules: str | Sequence[str] = ("qkv",),
    use_rslora: bool = False,
) -> float:
    """Add adapters in place, freeze all else, and return the scale of their updates.

    These are the options of peft's `LoraConfig` that do not look at the base weights, which are
    loaded later. `lora_alpha` is `r` unless given.
    """
    from peft import LoraConfig, inject_adapter_in_model

    targets = [target_modules] if isinstance(target_modules, str) else list(target_modules)
    for target in targets:
        if not any(f".{name}".endswith(f".{target}") for name, _ in backbone.named_modules()):
            raise ValueError(f"lora's target_modules has {target!r}, which names no layer")
    config = LoraConfig(
        r=r,
        lora_alpha=lora_alpha or r,
        lora_dropout=lora_dropout,
        target_modules=targets,
        use_rslora=use_rslora,
    )
    inject_adapter_in_model(config, backbone)
    adapters = _adapters(backbone)
    for name, adapter in adapters.items():
        if not isinstance(adapter.base_layer, nn.Linear):
            raise ValueError(f"lora's target_modules must be Linear layers, and {name} is not")
    return next(iter(adapters.values())).scaling["default"]


def reset_lora(backbone: nn.Module) -> None:
    """Make the adapters change nothing, as they do when new."""
    for adapter in _adapters(backbone).values():
        for name in adapter.lora_A:
            adapter.reset_lora_parameters(name, True)


def merge_lora(backbone: nn.Module) -> None:
    for name, adapter in _adapters(backbone).items():
        adapter.merge()
        parent, _, child = name.rpartition(".")
        setattr(backbone.get_submodule(parent), child, adapter.base_layer)
    vars(backbone).pop("peft_config", None)


def _adapters(backbone: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in backbone.named_modules() if hasattr(module, "lora_A")}
