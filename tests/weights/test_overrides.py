"""What `from_pretrained` infers gives way to what it is told."""

import pytest
import torch

from tests.weights.common import assert_same_maps, save, swin, vit
from vitswin_mm import SwinBackbone, ViTBackbone
from vitswin_mm.weights.record import RECORD_KEY


@pytest.mark.parametrize("build", [lambda: swin(mlp_ratio=2.33), lambda: vit(out_origin=True)])
def test_without_overrides_it_is_the_saved_backbone(tmp_path, build):
    saved = build()
    loaded = type(saved).from_pretrained(save(saved.state_dict(), tmp_path))
    assert_same_maps(loaded, saved, torch.randn(1, 3, 20, 28))


def test_a_pyramid_is_spread_over_the_blocks(tmp_path):
    file = save(vit(num_layers=8).state_dict(), tmp_path)
    assert ViTBackbone.from_pretrained(file, pyramid=True).out_indices == (1, 3, 5, 7)


def test_a_family_replaces_what_is_only_usual(tmp_path):
    weights = vit(family="vit").state_dict()
    del weights[RECORD_KEY]
    loaded = ViTBackbone.from_pretrained(save(weights, tmp_path), family="clip", num_heads=2)
    assert loaded.settings.act_cfg == dict(type="QuickGELU")
    assert "act_cfg" not in loaded.load_report.assumed


def test_another_size_is_refused(tmp_path):
    file = save(swin(depths=(1,) * 4, num_heads=(1,) * 4, strides=None).state_dict(), tmp_path)
    with pytest.raises(ValueError, match="the backbone is Swin-T"):
        SwinBackbone.from_pretrained(file, arch="tiny")
