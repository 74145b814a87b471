"""Put our backbones into a config that names the stock ones."""

from collections.abc import Iterator
from typing import Any

from mmengine.config import Config

REPLACEMENTS = {
    "mmdet.SwinTransformer": "SwinBackbone",
    "mmseg.SwinTransformer": "SwinBackbone",
    "mmseg.VisionTransformer": "ViTBackbone",
}


def swap_backbones(cfg: Config) -> list[tuple[str, str]]:
    """Change the config in place, and return each stock type with the one that replaced it."""
    swapped = list(_swap(cfg.model, cfg.get("default_scope")))
    if swapped:
        # So that the config saved with the run works on its own.
        custom = cfg.get("custom_imports") or {}
        imports = custom.get("imports", [])
        imports = [imports] if isinstance(imports, str) else imports
        cfg.custom_imports = {**custom, "imports": list(dict.fromkeys(["vitswin_mm", *imports]))}
        if "optimizer" in (cfg.get("optim_wrapper") or {}):
            cfg.optim_wrapper.setdefault("constructor", "MergedOptimWrapperConstructor")
    return swapped


def _swap(node: Any, scope: str | None) -> Iterator[tuple[str, str]]:
    """Walk the whole model, since teachers, students and trackers nest their detectors."""
    if isinstance(node, dict):
        scope = node.get("_scope_", scope)
        stock = _scoped_name(node.get("type", ""), scope)
        if stock in REPLACEMENTS:
            node["type"] = REPLACEMENTS[stock]
            yield stock, REPLACEMENTS[stock]
        node = [node[key] for key in node]
    if isinstance(node, list | tuple):
        for child in node:
            yield from _swap(child, scope)


def _scoped_name(kind: Any, scope: str | None) -> str:
    if isinstance(kind, type):  # Pure-Python configs hold the class itself.
        return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    return str(kind) if "." in str(kind) else f"{scope}.{kind}"
