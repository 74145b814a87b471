"""Each library's randomised Swin, saved as it saves it, gives that library's outputs.

The images are whole windows, and more than one, in every stage: there all libraries agree.
"""

import json

import pytest
import timm
import torch
import transformers
from mmdet.models.backbones import SwinTransformer as MMDetSwin
from mmseg.models.backbones import SwinTransformer as MMSegSwin
from safetensors.torch import save_file
from torchvision.models import swin_transformer as torchvision_swin

from tests.helpers import randomise
from tests.weights.common import (
    FIXTURES,
    SWIN,
    assert_close,
    assert_same_maps,
    initialised,
    save,
    swin,
    to_map,
    under,
)
from vitswin_mm import SwinBackbone

TIMM = dict(img_size=96, embed_dim=8, depths=(2, 2, 2), num_heads=(1, 2, 4), window_size=3)
TRANSFORMERS = dict(
    image_size=96, embed_dim=8, depths=[2, 2, 2], num_heads=[1, 2, 4], window_size=3
)


@pytest.fixture
def image():
    return torch.randn(2, 3, 96, 96)


@pytest.mark.parametrize(
    "name, layout",
    [
        ("microsoft_swin", "Microsoft Swin"),
        ("microsoft_swin_v2", "Microsoft Swin"),
        ("transformers_4_swin", "transformers Swin"),
        ("mmpretrain_swin", "OpenMMLab Swin"),
        ("mmpretrain_swin_v2", "mmpretrain SwinV2"),
    ],
)
def test_recorded_library(name, layout):
    recorded = torch.load(FIXTURES / f"{name}.pth", weights_only=True)
    ours = SwinBackbone.from_pretrained(FIXTURES / f"{name}.pth")
    assert (ours.load_report.layout, ours.load_report.warnings) == (layout, [])
    assert_close(ours(recorded["image"])[-1], recorded["output"])


def test_microsoft_simmim_v2(tmp_path):
    recorded = torch.load(FIXTURES / "microsoft_swin_v2.pth", weights_only=True)
    encoder = {key.replace("cpb_mlp", "rpe_mlp"): t for key, t in recorded["state_dict"].items()}
    whole = under("encoder.", encoder | {"mask_token": torch.randn(1, 1, 4)})
    whole["decoder.0.weight"] = torch.randn(48, 8, 1, 1)
    ours = SwinBackbone.from_pretrained(save({"model": whole}, tmp_path))
    assert_close(ours(recorded["image"])[-1], recorded["output"])
    assert {"encoder.mask_token", "decoder.0.weight"} <= set(ours.load_report.unused)


def test_microsoft_detector(tmp_path):
    """Its backbone has a norm for each stage, and holds absolute positions as a map."""
    recorded = torch.load(FIXTURES / "microsoft_swin.pth", weights_only=True)
    backbone = {k: t for k, t in recorded["state_dict"].items() if not k.startswith("head")}
    backbone["absolute_pos_embed"] = to_map(backbone["absolute_pos_embed"], 12).contiguous()
    for kind in ("weight", "bias"):
        backbone[f"norm0.{kind}"] = torch.randn(4)
        backbone[f"norm1.{kind}"] = backbone.pop(f"norm.{kind}")
    whole = under("backbone.", backbone) | {"neck.conv.weight": torch.randn(2)}
    ours = SwinBackbone.from_pretrained(save({"state_dict": whole}, tmp_path))
    assert_close(ours(recorded["image"])[-1], recorded["output"])
    assert ours.load_report.filled == 1
    assert torch.equal(ours.norm0.bias, backbone["norm0.bias"])


@pytest.mark.parametrize("qkv_bias", [True, False])
def test_timm(tmp_path, image, qkv_bias):
    theirs = timm.create_model("swin_tiny_patch4_window7_224", **TIMM, qkv_bias=qkv_bias)
    save_file(randomise(theirs).eval().state_dict(), tmp_path / "swin.safetensors")
    ours = SwinBackbone.from_pretrained(tmp_path / "swin.safetensors")
    assert_close(ours(image)[-1], theirs.forward_features(image).movedim(-1, 1))
    assert ours.load_report.layout == "timm Swin"


def test_timm_feature_extractor(tmp_path, image):
    theirs = timm.create_model(
        "swin_tiny_patch4_window7_224", **TIMM, features_only=True, out_indices=(0, 1, 2)
    )
    ours = SwinBackbone.from_pretrained(save(randomise(theirs).eval().state_dict(), tmp_path))
    for actual, expected in zip(ours(image), theirs(image), strict=True):
        assert_close(actual, torch.layer_norm(expected, expected.shape[-1:]).movedim(-1, 1))


def test_timm_v2_folder(tmp_path, image):
    arguments = TIMM | dict(pretrained_window_sizes=(5, 4, 2))
    theirs = randomise(timm.create_model("swinv2_tiny_window8_256", **arguments)).eval()
    timm.models.save_for_hf(theirs, tmp_path, model_args=arguments, safe_serialization=True)
    ours = SwinBackbone.from_pretrained(tmp_path)
    assert_close(ours(image)[-1], theirs.forward_features(image).movedim(-1, 1))


@pytest.mark.parametrize(
    "name",
    ["swinv2_tiny_window16_256", "swinv2_base_window12_192", "swinv2_base_window12to24_192to384"],
)
def test_timm_v2_name_gives_the_windows(tmp_path, name):
    theirs = timm.create_model(name, embed_dim=4, depths=(1,) * 4, num_heads=(1,) * 4)
    timm.models.save_for_hf(theirs, tmp_path, safe_serialization=True)
    ours = SwinBackbone.from_pretrained(tmp_path)
    for our_stage, their_stage in zip(ours.stages, theirs.layers, strict=True):
        attn, expected = our_stage.blocks[0].attn, their_stage.blocks[0].attn
        assert attn.window_size == expected.window_size[0]
        assert attn.pretrained_window_size == (
            expected.pretrained_window_size[0] or attn.window_size
        )


def test_v2_without_its_window_asks_for_it(tmp_path, image):
    theirs = randomise(timm.create_model("swinv2_tiny_window8_256", **TIMM)).eval()
    file = save(theirs.state_dict(), tmp_path)
    with pytest.raises(ValueError, match="does not say what window_size is"):
        SwinBackbone.from_pretrained(file)
    ours = SwinBackbone.from_pretrained(file, window_size=3)
    assert_close(ours(image)[-1], theirs.forward_features(image).movedim(-1, 1))


def test_v2_in_a_larger_window_warns_of_its_offsets():
    file = str(FIXTURES / "microsoft_swin_v2.pth")
    size = dict(version=2, embed_dims=4, patch_size=2, strides=(2, 2), window_size=6)
    [warning] = initialised(swin, file, **size).load_report.warnings
    assert "pretrained_window_sizes=[5, 2], where the backbone has [6, 6]" in warning
    assert not initialised(swin, file, **size, pretrained_window_sizes=(5, 2)).load_report.warnings


@pytest.mark.parametrize("version", [1, 2])
def test_torchvision(tmp_path, image, version):
    v2 = dict(
        block=torchvision_swin.SwinTransformerBlockV2,
        downsample_layer=torchvision_swin.PatchMergingV2,
    )
    theirs = torchvision_swin.SwinTransformer(
        [4, 4], 8, [2, 2, 2], [1, 2, 4], [3, 3], **(v2 if version == 2 else {})
    )
    ours = SwinBackbone.from_pretrained(save(randomise(theirs).eval().state_dict(), tmp_path))
    assert_close(ours(image)[-1], theirs.norm(theirs.features(image)).movedim(-1, 1))
    padded = torch.randn(1, 3, 68, 100, requires_grad=True)
    maps = ours(padded)[-1], theirs.norm(theirs.features(padded)).movedim(-1, 1)
    assert_close(*maps)
    assert_close(*(torch.autograd.grad(each.sin().sum(), padded)[0] for each in maps))
    assert (ours.version, ours.load_report.layout) == (version, "torchvision Swin")


@pytest.mark.parametrize("as_folder", [True, False])
def test_transformers_classifier(tmp_path, image, as_folder):
    config = transformers.SwinConfig(**TRANSFORMERS, use_absolute_embeddings=True)
    # Older versions make one position too many, and cannot run with them.
    positions = transformers.SwinModel(config).embeddings.position_embeddings
    config.use_absolute_embeddings = positions.shape[1] == 24 * 24
    theirs = randomise(transformers.SwinForImageClassification(config)).eval()
    theirs.save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(json.loads((tmp_path / "model.safetensors.index.json").read_text())) > 1
    ours = SwinBackbone.from_pretrained(
        tmp_path if as_folder else save(theirs.state_dict(), tmp_path)
    )
    assert_close(ours(image)[-1], to_map(theirs.swin(image).last_hidden_state, 6))
    assert sorted(ours.load_report.unused) == ["classifier.bias", "classifier.weight"]


@pytest.mark.parametrize("as_folder", [True, False])
def test_transformers_backbone_at_any_size(tmp_path, as_folder):
    config = transformers.SwinConfig(**TRANSFORMERS, out_indices=[1, 2, 3])
    theirs = randomise(transformers.SwinBackbone(config)).eval()
    theirs.save_pretrained(tmp_path)
    ours = SwinBackbone.from_pretrained(
        tmp_path if as_folder else save(theirs.state_dict(), tmp_path)
    )
    image = torch.randn(1, 3, 67, 101)
    for actual, expected in zip(ours(image), theirs(image).feature_maps, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("name", ["Mask2Former", "MaskFormer"])
def test_transformers_whole_segmentor(tmp_path, name):
    kind = transformers.SwinConfig if name == "Mask2Former" else transformers.MaskFormerSwinConfig
    backbone = kind(embed_dim=8, depths=[2] * 4, num_heads=[1] * 4, window_size=2)
    backbone.out_indices = [1, 2, 3, 4]
    small = dict(encoder_layers=1, decoder_layers=2) if name == "Mask2Former" else {}
    config = getattr(transformers, f"{name}Config")(backbone_config=backbone, **small)
    theirs = getattr(transformers, f"{name}Model")(config).eval()
    encoder, image = randomise(theirs.pixel_level_module.encoder), torch.randn(1, 3, 128, 128)
    theirs.save_pretrained(tmp_path)
    ours = SwinBackbone.from_pretrained(tmp_path)
    for actual, expected in zip(ours(image), encoder(image).feature_maps, strict=True):
        assert_close(actual, expected)


def test_transformers_v2(tmp_path, image):
    config = transformers.Swinv2Config(**TRANSFORMERS, pretrained_window_sizes=[5, 0, 2])
    theirs = randomise(transformers.Swinv2ForImageClassification(config)).eval()
    theirs.save_pretrained(tmp_path)
    ours = SwinBackbone.from_pretrained(tmp_path)
    assert_close(ours(image)[-1], to_map(theirs.swinv2(image).last_hidden_state, 6))


@pytest.mark.parametrize("convert_weights", [False, True])
@pytest.mark.parametrize("prefix", ["", "backbone.", "module.", "module.backbone."])
@pytest.mark.parametrize("stock", [MMDetSwin, MMSegSwin])
def test_openmmlab(tmp_path, stock, prefix, convert_weights):
    theirs = randomise(stock(**SWIN))
    theirs.eval()
    file = save(under(prefix, theirs.state_dict()), tmp_path)
    ours = initialised(swin, file, convert_weights=convert_weights)
    assert_same_maps(ours, theirs, torch.randn(1, 3, 21, 30))
    assert ours.load_report.filled == 1
