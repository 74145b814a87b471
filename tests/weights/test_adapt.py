"""Weights that need fitting, and weights that cannot fit."""

import pytest
import timm
import torch
import torch.nn.functional as F
from mmseg.models.backbones import SwinTransformer, VisionTransformer

from tests.helpers import randomise
from tests.weights.common import (
    FIXTURES,
    SWIN,
    VIT,
    assert_close,
    assert_same_maps,
    assert_same_state,
    initialised,
    save,
    snapshot,
    swin,
    to_map,
    vit,
)
from vitswin_mm import SwinBackbone, ViTBackbone


def stock(kind, file=None, **arguments):
    model = randomise(kind(**arguments, init_cfg=file and dict(type="Pretrained", checkpoint=file)))
    if file:
        model.init_weights()
    model.eval()
    return model


@pytest.mark.parametrize("window", [2, 5])
def test_another_window_is_resampled_as_in_stock(tmp_path, window):
    state = stock(SwinTransformer, **SWIN).state_dict()
    ours = initialised(swin, save(state, tmp_path), window_size=window)
    tables = {key: tensor for key, tensor in state.items() if "index" not in key}
    theirs = stock(SwinTransformer, save(tables, tmp_path), **SWIN | dict(window_size=window))
    assert_same_maps(ours, theirs, torch.randn(1, 3, 40, 52))
    assert f"adapted: bias tables from window 3 to {window}\n" in f"{ours.load_report}\n"


def test_another_grid_is_resampled_as_in_stock(tmp_path):
    file = save(stock(VisionTransformer, **VIT).state_dict(), tmp_path)
    theirs = stock(VisionTransformer, file, **VIT | dict(img_size=(12, 28)))
    assert_same_maps(initialised(vit, file, img_size=(12, 28)), theirs, torch.randn(1, 3, 12, 28))


def test_relative_positions_are_resampled_as_in_forward():
    source = vit(family="sam", window_size=3, global_indices=[1])
    ours = vit(family="sam", window_size=3, global_indices=[1], img_size=(24, 40))
    ours.load_state_dict(source.state_dict())
    assert_same_maps(ours, source, torch.randn(1, 3, 24, 40))


@pytest.mark.parametrize(
    "build, size",
    [(vit, "img_size"), (lambda **kw: swin(use_abs_pos_embed=True, **kw), "pretrain_img_size")],
)
def test_our_grid_travels_with_the_weights(tmp_path, build, size):
    """4x8 and 8x4 have the same count, and 4x16 has that of a square."""
    for saved, wanted in ((16, 32), (32, 16)), ((16, 64), (32, 32)):
        source, image = build(**{size: saved}), torch.randn(1, 3, *wanted)
        file = save(source.state_dict(), tmp_path)
        assert_same_maps(initialised(build, file, **{size: wanted}), source, image)
        assert_same_maps(type(source).from_pretrained(file), source, image)


def test_a_foreign_grid_that_is_not_square_must_be_given(tmp_path):
    theirs = stock(VisionTransformer, **VIT | dict(img_size=(16, 32)))
    file, image = save(theirs.state_dict(), tmp_path), torch.randn(1, 3, 16, 16)
    with pytest.raises(ValueError, match=r"33 positions lie: give pos_grid=\(rows, columns\)"):
        initialised(vit, file)
    with pytest.raises(ValueError, match=r"33 positions do not fit a grid of \(5, 5\)"):
        initialised(vit, file, dict(pos_grid=(5, 5)))
    assert_same_maps(initialised(vit, file, dict(pos_grid=(4, 8))), theirs, image)
    assert_same_maps(ViTBackbone.from_pretrained(file, pos_grid=(4, 8), num_heads=2), theirs, image)
    assert_same_maps(initialised(vit, file, img_size=(16, 32)), theirs, image)


def test_a_foreign_grid_with_two_readings_is_an_error(tmp_path):
    theirs = timm.models.VisionTransformer(16, 4, embed_dim=16, depth=2, num_heads=2)
    with pytest.raises(ValueError, match="does not say on which grid"):
        initialised(vit, save(theirs.state_dict(), tmp_path), family="vit", img_size=(8, 32))


def test_half_precision_file_is_resampled_in_float32(tmp_path):
    source = vit()
    halved = {key: tensor.half() for key, tensor in source.state_dict().items()}
    ours = initialised(vit, save(halved, tmp_path), img_size=24)
    expected = F.interpolate(to_map(halved["pos_embed"].float(), 4), 6, mode="bicubic")
    assert_close(to_map(ours.pos_embed, 6), expected)


@pytest.mark.parametrize("build", [swin, vit])
@pytest.mark.parametrize(
    "bands, to_rgb",
    [
        (1, lambda x: x.expand(-1, 3, -1, -1)),
        (2, lambda x: x.mean(1, keepdim=True).expand(-1, 3, -1, -1)),
        (4, lambda x: x[:, :3]),
        (6, lambda x: x[:, :3]),
        ("BGR", lambda x: x.flip(1)),
        ((None, "B", "G", "R"), lambda x: x[:, [3, 2, 1]]),
        ("RGBRGB", lambda x: (x[:, :3] + x[:, 3:]) / 2),
        (("R", "GB"), lambda x: x[:, [0, 1, 1]]),
    ],
)
def test_other_channels(tmp_path, build, bands, to_rgb):
    source = build()
    channels, options = (bands, {}) if isinstance(bands, int) else (len(bands), dict(bands=bands))
    ours = initialised(build, save(source.state_dict(), tmp_path), options, in_channels=channels)
    image = torch.randn(1, channels, 16, 16)
    assert_close(ours(image)[-1], source(to_rgb(image))[-1])


@pytest.mark.parametrize("bands", [("R", "G", "B"), ("R", "G", "B", "NIR"), ("R", "G", None, None)])
def test_bad_bands(tmp_path, bands):
    with pytest.raises(ValueError, match="needs an entry for each of the 4 input channels"):
        initialised(swin, save(swin().state_dict(), tmp_path), dict(bands=bands), in_channels=4)


def test_a_stem_that_is_not_rgb_is_not_guessed_at():
    with pytest.raises(ValueError, match="only an RGB stem"):
        swin().load_state_dict(swin(in_channels=4).state_dict())


def test_swin_t_into_swin_s_names_both():
    with torch.device("meta"):
        tiny, small = timm.create_model("swin_tiny_patch4_window7_224"), SwinBackbone(arch="small")
    with pytest.raises(ValueError, match=r"holds Swin-T \(.*2-2-6-2\).* is Swin-S \(.*2-2-18-2\)"):
        small.load_state_dict(tiny.state_dict())


@pytest.mark.parametrize(
    "source, message",
    [
        (lambda: swin(depths=(2, 4)), "without a place in the backbone: stages.1.blocks.2"),
        (lambda: swin(depths=(2, 1)), "missing: stages.1.blocks.1"),
        (lambda: swin(depths=(2,), out_indices=(0,)), "missing: stages.0.downsample"),
        (lambda: swin(embed_dims=16), "embed_dims=16"),
        (lambda: swin(num_heads=(2, 2)), r"num_heads=\(2, 2\)"),
        (lambda: swin(version=2), "holds SwinV2"),
        (lambda: swin(use_abs_pos_embed=True), "use_abs_pos_embed=True"),
        (lambda: swin(qk_scale=0.1), "qk_scale=0.1"),
        (vit, "holds ViT .* is Swin"),
        (lambda: torch.nn.Conv2d(3, 3, 3), "no Swin or ViT"),
    ],
)
def test_another_architecture_changes_nothing(tmp_path, source, message):
    file = save(source().state_dict(), tmp_path)
    ours = swin(pretrained=file)
    before = snapshot(ours)
    for load in ours.init_weights, lambda: ours.load_state_dict(torch.load(file), strict=False):
        with pytest.raises(ValueError, match=message):
            load()
        assert_same_state(ours, before)


def test_from_pretrained_of_the_other_kind():
    with pytest.raises(ValueError, match="holds Swin .* ViTBackbone is a ViT"):
        ViTBackbone.from_pretrained(FIXTURES / "microsoft_swin.pth")


@pytest.mark.parametrize("name", ["microsoft_swin", "transformers_4_swin", "mmpretrain_dinov2"])
def test_no_single_weight_can_go_missing(name):
    state = torch.load(FIXTURES / f"{name}.pth", weights_only=True)["state_dict"]
    kind, heads = (SwinBackbone, {}) if "swin" in name else (ViTBackbone, dict(num_heads=2))
    ours = kind.from_pretrained(FIXTURES / f"{name}.pth", **heads)
    needed = [key for key in state if not any(part in key for part in ("head", "index", "mask"))]
    assert len(needed) > 30
    for lost in needed:
        with pytest.raises(ValueError, match="missing|patch embedding"):
            ours.load_state_dict({key: t for key, t in state.items() if key != lost}, strict=False)


def test_a_fifth_stage_is_new_and_a_dropped_one_unused():
    """RTMDet's P6 configs add a stage to a pretrained Swin."""

    def build(count):
        stages = dict(depths=(1,) * count, num_heads=(1,) * count, out_indices=range(count))
        return swin(**stages, embed_dims=4, strides=(4, 2, 2, 2, 2))

    source, longer, shorter, image = build(4), build(5), build(3), torch.randn(1, 3, 64, 64)
    for ours in longer, shorter:
        ours.load_state_dict(source.state_dict())
        assert_close(ours(image)[2], source(image)[2])
    assert "new, as expected: stages.3, stages.4, norm4" in str(longer.load_report)
    assert "not needed: stages.2, stages.3, norm3" in str(shorter.load_report)


def test_a_new_stage_is_initialised_for_training(tmp_path):
    size = dict(embed_dims=4, num_heads=(1,) * 5, strides=(4, 2, 2, 2, 2))
    file = save(swin(depths=(1,) * 4, **size).state_dict(), tmp_path)
    weight = initialised(swin, file, depths=(1,) * 5, **size).stages[4].blocks[0].mlp.fc1.weight
    assert weight.std().item() == pytest.approx(0.02, rel=0.05)


def test_a_correct_load_reports_in_a_few_lines():
    ours = SwinBackbone.from_pretrained(FIXTURES / "microsoft_swin.pth", window_size=4)
    total = sum(parameter.numel() for parameter in ours.parameters())
    assert str(ours.load_report).splitlines()[1:5] == [
        f"  Microsoft Swin layout, {1 - 8 / total:.2%} of the parameters filled",
        "  adapted: bias tables from window 3 to 4",
        "  new, as expected: norm0.weight, norm0.bias",
        "  not needed: head.weight, head.bias",
    ]


def test_an_unknown_key_is_not_taken_for_a_leftover(tmp_path):
    state = swin().state_dict() | {"rope.freqs": torch.ones(2)}
    with pytest.raises(RuntimeError, match="Unexpected key.*rope.freqs"):
        swin().load_state_dict(state)
    [warning] = initialised(swin, save(state, tmp_path)).load_report.warnings
    assert "not recognised, and left out: rope.freqs" in warning


def test_the_checkpoint_is_left_as_it_was():
    state = torch.load(FIXTURES / "transformers_4_swin.pth", weights_only=True)["state_dict"]
    before = {key: tensor.clone() for key, tensor in state.items()}
    swin(embed_dims=4, patch_size=2, strides=(2, 2), window_size=5).load_state_dict(state)
    torch.testing.assert_close(state, before, rtol=0, atol=0)
