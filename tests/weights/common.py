"""Shared by the tests of weight loading."""

from pathlib import Path

import torch

from tests.helpers import randomise, relative_error
from vitswin_mm import SwinBackbone, ViTBackbone

FIXTURES = Path(__file__).with_name("fixtures")
SWIN = dict(embed_dims=8, depths=(2, 2), num_heads=(1, 2), window_size=3, strides=(4, 2))
SWIN |= dict(out_indices=(0, 1))
VIT = dict(embed_dims=16, num_layers=2, num_heads=2, patch_size=4, img_size=16)


def swin(**changes):
    return randomise(SwinBackbone(**SWIN | changes)).eval()


def vit(**changes):
    return randomise(ViTBackbone(**VIT | changes)).eval()


def save(content, folder, name="weights.pth"):
    torch.save(content, folder / name)
    return str(folder / name)


def initialised(build, checkpoint, options=None, **changes):
    init_cfg = dict(type="Pretrained", checkpoint=checkpoint, **options or {})
    backbone = build(init_cfg=init_cfg, **changes)
    backbone.init_weights()
    return backbone


def under(prefix, state_dict):
    return {prefix + key: tensor for key, tensor in state_dict.items()}


def to_map(tokens, rows, columns=None):
    """The patches of (B, tokens, C), which come last, as (B, C, rows, columns)."""
    grid = rows, columns or rows
    return tokens[:, -grid[0] * grid[1] :].unflatten(1, grid).movedim(-1, 1)


def assert_close(actual, expected):
    assert relative_error(actual, expected) < 1e-5


def assert_same_maps(one, other, image):
    for actual, expected in zip(one(image), other(image), strict=True):
        assert_close(actual, expected)


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def assert_same_state(module, expected):
    torch.testing.assert_close(dict(module.state_dict()), dict(expected), rtol=0, atol=0)
