"""ViTBackbone's own options, sizes and errors."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from tests.helpers import randomise, relative_error
from vitswin_mm import SwinBackbone, ViTBackbone
from vitswin_mm.backbones.vit_presets import VIT_FAMILIES


def small_vit(**options):
    small = dict(img_size=32, patch_size=8, embed_dims=32, num_layers=4, num_heads=2)
    return randomise(ViTBackbone(**small | options))


def test_patch_embedding_is_unfold_and_a_product(device):
    embed = small_vit(patch_size=(4, 6), patch_bias=True).patch_embed.to(device)
    image = torch.randn(2, 3, 10, 25, device=device)
    columns = F.unfold(F.pad(image, (0, 5, 0, 2)), (4, 6), stride=(4, 6)).transpose(1, 2)
    expected = columns @ embed.projection.weight.flatten(1).T + embed.projection.bias
    assert relative_error(embed(image), expected.unflatten(1, (3, 5))) < 1e-6


def test_rectangular_patches():
    model = small_vit(patch_size=(4, 8))
    assert (model.pos_grid, model.out_strides) == ((8, 4), ((4, 8),))
    assert model(torch.randn(1, 3, 17, 17))[0].shape == (1, 32, 5, 3)


@pytest.mark.parametrize("family", VIT_FAMILIES)
def test_any_size_changes_no_state(family, device):
    model = small_vit(family=family, pyramid=True).to(device)
    state = copy.deepcopy(model.state_dict())
    large = torch.randn(1, 3, 130, 41, device=device)
    before = model(large)
    for batch, side in [(2, 1), (0, 20)]:
        maps = model(torch.randn(batch, 3, side, side, device=device))
        sides = [math.ceil(side / stride) for stride in model.out_strides]
        assert [each.shape for each in maps] == [(batch, 32, n, n) for n in sides]
    assert all(map(torch.equal, model(large), before))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        *(dict(family=family) for family in VIT_FAMILIES),
        dict(out_indices=1, final_norm=True),
        dict(out_indices=1, final_norm="all", with_cp=True),
        dict(with_cls_token=False),
        dict(frozen_stages=2, family="dinov2_reg"),
        dict(frozen_exclude=["blocks.1.attn"]),
    ],
    ids=str,
)
def test_exactly_the_trainable_parameters_get_gradients(options):
    """DDP waits for a gradient of every parameter that requires one."""
    model = small_vit(**options)
    model(torch.randn(1, 3, 24, 40))[0].square().sum().backward()
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad == (parameter.grad is not None), name


def test_frozen_stages():
    model = small_vit(family="clip", frozen_stages=2).train()
    depths = {model.layer_depth(name) for name, p in model.named_parameters() if p.requires_grad}
    assert depths == {3, 4, 5}
    assert [block.training for block in model.blocks] == [False, False, True, True]
    assert model.eval() is model


def test_final_norm_on_all_outputs():
    model = small_vit(final_norm="all", out_indices=(0, -2), output_cls_token=True)
    plain = small_vit(out_indices=(0, 2), output_cls_token=True)
    for target, source in zip(plain.parameters(), model.parameters(), strict=False):
        target.data.copy_(source)
    image = torch.randn(2, 3, 24, 40)
    for normed, raw in zip(tree_leaves(model(image)), tree_leaves(plain(image)), strict=True):
        expected = F.layer_norm(raw.movedim(1, -1), (32,), model.norm.weight, model.norm.bias)
        assert relative_error(normed, expected.movedim(-1, 1)) < 1e-6


@pytest.mark.parametrize("patch", [8, 14, 16, 32, (14, 16)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_pyramid_has_the_sizes_of_swin(patch, channels_last):
    swin = SwinBackbone(embed_dims=4, depths=(1, 1, 1, 1), num_heads=(1, 1, 1, 1))
    model = small_vit(patch_size=patch, pyramid=True, channels_last=channels_last)
    assert (model.out_strides, model.out_channels) == (swin.out_strides, (32,) * 4)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    for size in [(64, 96), (33, 77), (5, 130)]:
        image = torch.randn(1, 3, *size)
        for ours, theirs in zip(model(image), swin(image), strict=True):
            assert ours.shape[2:] == theirs.shape[2:]
            assert ours.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("options", [dict(pyramid=True), dict(token_stride=16)], ids=str)
@pytest.mark.parametrize("patch", [14, 16])
def test_maps_line_up_with_the_image(patch, options):
    """With an image of coordinates and a model that averages, a cell holds its own centre."""
    model = small_vit(patch_size=patch, in_channels=2, **options)
    for parameter in model.parameters():
        parameter.data.zero_()
    for axis in (0, 1):
        model.patch_embed.projection.weight.data[axis, axis] = patch**-2

    def centres(size, stride):
        axes = [(torch.arange(side) + 0.5) * stride for side in size]
        return torch.stack(torch.meshgrid(axes, indexing="ij"))[None]

    for each, stride in zip(model(centres((203, 331), 1)), model.out_strides, strict=True):
        error = each[:, :2] - centres(each.shape[2:], stride)
        margin = 48 // stride + 1  # cells that border on the padding
        assert error[..., margin:-margin, margin:-margin].abs().max() < 0.01


def test_one_block_can_feed_the_whole_pyramid():
    model = small_vit(patch_size=16, pyramid=True, out_indices=-1)
    maps = model(torch.randn(1, 3, 64, 64))
    assert relative_error(maps[3], F.avg_pool2d(maps[2], 2)) < 1e-6
    assert relative_error(maps[1], F.interpolate(maps[2], (8, 8), mode="bilinear")) < 1e-6


def test_init_weights_resets_every_parameter():
    model = small_vit(family="sam", layer_scale=0.1, final_norm=True)
    for parameter in model.parameters():
        parameter.data.fill_(math.nan)
    model.init_weights()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert model.blocks[0].mlp.fc1.weight.std().item() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [
        dict(out_indices=(1, 4)),
        dict(out_indices=(1, 2), pyramid=True),
        dict(num_heads=3),
        dict(drop_path_rate=1.0),
        dict(arch="vast"),
        dict(family="dino9"),
        dict(img_size=4),
        dict(patch_pad="reflect"),
        dict(patch_pad="same", pyramid=True),
        dict(out_origin=True, pyramid=True),
        dict(token_stride=14, pyramid=True),
        dict(output_cls_token=True, with_cls_token=False),
        dict(window_size=4),
        dict(window_size=-1, family="sam"),
        dict(global_indices=[7], family="sam"),
        dict(rope_base=100, num_heads=16),
        dict(interpolate_mode="cubic"),
        dict(final_norm="each"),
        dict(frozen_stages=5),
        dict(num_fcs=1),
    ],
    ids=str,
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        small_vit(**options)


def test_a_bad_input_is_named():
    with pytest.raises(ValueError, match=r"\(batch, 3, height, width\)"):
        small_vit()(torch.randn(3, 16, 16))
    with pytest.raises(ValueError, match="no whole patch"):
        small_vit(patch_pad=0)(torch.randn(1, 3, 7, 16))


@pytest.mark.parametrize(
    "options",
    [
        dict(family="dinov2", patch_size=14, pyramid=True),
        dict(family="dinov3"),
        dict(family="vitdet", window_size=3, global_indices=[1]),
    ],
    ids=str,
)
def test_one_exported_graph_serves_other_remainders(options):
    model = small_vit(num_layers=2, **options).eval()
    dynamic = getattr(torch.export.Dim, "DYNAMIC", None)
    if dynamic is None:
        pytest.skip("this torch cannot infer the ranges of dynamic sizes")
    shapes = (dict.fromkeys((0, 2, 3), dynamic),)
    graph = torch.export.export(model, (torch.randn(2, 3, 117, 151),), dynamic_shapes=shapes)
    for shape in [(1, 3, 64, 64), (3, 3, 96, 192), (2, 3, 33, 200), (2, 3, 48, 47)]:
        image = torch.randn(shape)
        for actual, expected in zip(graph.module()(image), model(image), strict=True):
            assert relative_error(actual, expected) < 1e-5
