"""Every stock config with Swin or ViT takes our backbone, and keeps its rates and decays."""

import copy
import re

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope

from tests.stack import read_config, settings_by_name
from vitswin_mm.cli._config import package_folder
from vitswin_mm.engine.swap import swap_backbones


def stock_configs(package):
    folder = package_folder(package) / ".mim" / "configs"
    for file in sorted(folder.rglob("*.py")):
        name = file.relative_to(folder).as_posix()
        if re.search("swin|vit|grounding|glip", name) and not name.startswith("_base_"):
            yield name, read_config(file)


def narrow_backbone_in_a_model(backbone, attribute, optim_wrapper):
    """Names and settings do not depend on the width, and narrow ones build quickly."""
    heads = backbone["num_heads"]
    backbone = dict(backbone, embed_dims=2, num_heads=1 if isinstance(heads, int) else [1] * 5)
    model = torch.nn.ModuleDict({attribute: MODELS.build(backbone)})
    # The rest is for the wrapper, which may need a GPU.
    rules = {
        k: v for k, v in optim_wrapper.items() if k in ("constructor", "optimizer", "paramwise_cfg")
    }
    optimizer = build_optim_wrapper(model, rules).optimizer
    model.train()  # Stock freezes only here.
    settings = settings_by_name(model, optimizer)
    return model, {name: settings[name] for name, p in model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize(("package", "count"), [("mmdet", 97), ("mmseg", 23 + 30)])
def test_rates_and_decays_equal_stock(package, count, monkeypatch):
    monkeypatch.setattr("mmengine.optim.optimizer.default_constructor.print_log", lambda *a, **k: 0)
    swapped, checked = 0, set()
    for name, stock_cfg in stock_configs(package):
        parts = {key: stock_cfg.get(key) for key in ("default_scope", "model", "optim_wrapper")}
        cfg = Config(copy.deepcopy(parts))
        if not swap_backbones(cfg):
            continue
        swapped += 1
        part = "backbone" if "backbone" in cfg.model else "image_encoder"
        case = str([cfg.model[part], cfg.get("optim_wrapper")])
        if case in checked:
            continue
        checked.add(case)
        with DefaultScope.overwrite_default_scope(package):
            with torch.device("meta"):
                assert type(MODELS.build(cfg.model[part])).__name__ == cfg.model[part].type, name
            if not cfg.get("optim_wrapper"):  # A config for testing only.
                continue
            # mmseg's ViT calls its norms ln1 and ln2, and so escapes a rule that is meant for them.
            keys = (stock_cfg.optim_wrapper.get("paramwise_cfg") or {}).get("custom_keys", {})
            if "norm" in keys:
                keys[".ln"] = keys["norm"]
            (stock, expected), (ours, actual) = (
                narrow_backbone_in_a_model(each.model[part], part, each.optim_wrapper)
                for each in (stock_cfg, cfg)
            )

        # Pair the two sets of names by loading weights that hold their own index.
        stock_names = []
        for index, (stock_name, parameter) in enumerate(stock.named_parameters()):
            parameter.data.fill_(index)
            stock_names.append(stock_name)
        ours.load_state_dict(stock.state_dict())
        renamed = {
            stock_names[int(ours.get_parameter(key).flatten()[0])]: value
            for key, value in actual.items()
        }
        if not cfg.model[part].get("with_cls_token", True):
            del expected[f"{part}.cls_token"]  # Unused, so ours is frozen.
        assert renamed == expected, name
    assert swapped >= count
