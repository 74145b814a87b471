"""Each library's randomised ViT, saved as it saves it, gives that library's outputs."""

import pickle
import re

import pytest
import timm
import torch
import transformers as hf
from mmseg.models.backbones import VisionTransformer
from torchvision.models import VisionTransformer as TorchvisionViT

from tests.helpers import randomise, relative_error
from tests.weights.common import (
    FIXTURES,
    VIT,
    assert_close,
    assert_same_maps,
    initialised,
    save,
    to_map,
    under,
    vit,
)
from vitswin_mm import ViTBackbone
from vitswin_mm.weights.settings import apply_config, assume
from vitswin_mm.weights.translate import translate

TIMM = dict(img_size=16, patch_size=4, embed_dim=16, depth=2, num_heads=2)
HF = dict(image_size=16, patch_size=4, hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
WIDE = HF | dict(intermediate_size=40)


def faint(model):
    """Randomised, with tokens so small that the first norm's epsilon shows in the output."""
    randomise(model).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if re.search("embed|token|conv_proj", name):
                parameter *= 0.003
    return model


def timm_model(name, **changes):
    return faint(timm.create_model(name, **TIMM | changes))


@pytest.mark.parametrize(
    "name, changes",
    [
        ("vit_small_patch16_224", {}),
        ("vit_base_patch16_224", dict(qkv_bias=False)),
        ("vit_base_patch16_gap_224", dict(fc_norm=False)),
        ("deit_tiny_distilled_patch16_224", {}),
        ("deit3_small_patch16_224", {}),
        ("vit_base_patch16_clip_224", {}),
        ("vit_base_patch16_clip_quickgelu_224", {}),
        ("vit_small_patch14_dinov2", {}),
        ("vit_giant_patch14_reg4_dinov2", dict(mlp_ratio=3)),
        ("vit_small_patch16_dinov3", {}),
        ("vit_small_plus_patch16_dinov3_qkvb", {}),
    ],
)
def test_timm(tmp_path, name, changes):
    theirs = timm_model(name, dynamic_img_size=True, **changes)
    timm.models.save_for_hf(theirs, tmp_path, model_args=TIMM, safe_serialization=True)
    ours = ViTBackbone.from_pretrained(tmp_path)
    assert not ours.load_report.warnings
    for rows, columns in (4, 4), (3, 7):
        image = torch.randn(2, 3, 4 * rows, 4 * columns)
        assert_close(ours(image)[-1], to_map(theirs.forward_features(image), rows, columns))


def test_timm_sam(tmp_path):
    arguments = TIMM | dict(depth=3, window_size=3, global_attn_indexes=[1])
    theirs = faint(
        timm.models.vision_transformer_sam.VisionTransformerSAM(**arguments, use_rel_pos=True)
    )
    theirs.pretrained_cfg = timm.get_pretrained_cfg("samvit_base_patch16").to_dict()
    theirs.pretrained_cfg["architecture"] = "samvit_base_patch16"
    timm.models.save_for_hf(theirs, tmp_path, model_args=arguments, safe_serialization=True)
    ours = ViTBackbone.from_pretrained(tmp_path)
    theirs.neck = torch.nn.Identity()
    image = torch.randn(2, 3, 16, 16)
    assert_close(ours(image)[-1], theirs.forward_features(image))


@pytest.mark.parametrize(
    "name",
    [
        "vit_tiny_patch16_224",
        "vit_huge_patch14_224",
        "vit_giant_patch14_clip_224",
        "vit_gigantic_patch14_224",
        "vit_giant_patch14_dinov2",
        "vit_huge_plus_patch16_dinov3",
        "vit_so400m_patch14_siglip_224",
        "vit_giantopt_patch16_siglip_256",
    ],
)
def test_timm_name_and_width_give_the_heads(name):
    with torch.device("meta"):
        theirs = timm.create_model(name, depth=1)
    weights = translate(theirs.state_dict())
    apply_config(weights, dict(architecture=name, pretrained_cfg=theirs.pretrained_cfg))
    assert (assume(weights) | weights.stated)["num_heads"] == theirs.blocks[0].attn.num_heads


@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "vit_base_patch16_rpn_224"])
def test_timm_lookalike_is_refused(tmp_path, name):
    timm.models.save_for_hf(timm_model(name), tmp_path, model_args=TIMM, safe_serialization=True)
    with pytest.raises(ValueError, match=f"{name} is not one of the supported families"):
        ViTBackbone.from_pretrained(tmp_path)


def run_vit(model, image):
    return model.base_model(image, interpolate_pos_encoding=True).last_hidden_state


def run_mae(model, image):
    in_order = torch.arange(image[0, 0].numel() // 16.0).expand(len(image), -1)
    return model.vit(image, noise=in_order, interpolate_pos_encoding=True).last_hidden_state


def run_clip(model, image):
    tokens = model.vision_model(image, interpolate_pos_encoding=True).last_hidden_state
    return model.vision_model.post_layernorm(tokens)


def run_dino(model, image):
    return model(image).last_hidden_state


TEXT = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
DECODER = dict(decoder_hidden_size=16, decoder_num_hidden_layers=1, decoder_intermediate_size=8)
GATED = dict(use_gated_mlp=True, hidden_act="silu", num_register_tokens=3)
TRANSFORMERS = {
    "vit": (lambda: hf.ViTForImageClassification(hf.ViTConfig(**WIDE)), run_vit),
    "deit": (lambda: hf.DeiTModel(hf.DeiTConfig(**WIDE)), run_vit),
    "mae": (
        lambda: hf.ViTMAEForPreTraining(hf.ViTMAEConfig(**WIDE, **DECODER, mask_ratio=0.0)),
        run_mae,
    ),
    "clip": (lambda: hf.CLIPModel(hf.CLIPConfig(vision_config=WIDE, text_config=TEXT)), run_clip),
    "dinov2": (lambda: hf.Dinov2Model(hf.Dinov2Config(**HF)), run_dino),
    "dinov2 giant": (
        lambda: hf.Dinov2WithRegistersModel(
            hf.Dinov2WithRegistersConfig(**HF, use_swiglu_ffn=True)
        ),
        run_dino,
    ),
    "dinov3": (lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**WIDE)), run_dino),
    "dinov3 plus": (lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**WIDE, **GATED)), run_dino),
}


@pytest.mark.parametrize("as_folder", [True, False])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(tmp_path, name, as_folder):
    """A folder has the names of version 4 and a config; a state dict those of 5 and none."""
    build, run = TRANSFORMERS[name]
    theirs = faint(build())
    if as_folder:
        theirs.save_pretrained(tmp_path)
        ours = ViTBackbone.from_pretrained(tmp_path)
    else:
        ours = ViTBackbone.from_pretrained(save(theirs.state_dict(), tmp_path), num_heads=2)
    assert not ours.load_report.warnings
    for rows, columns in (4, 4), (3, 7):
        image = torch.randn(2, 3, 4 * rows, 4 * columns)
        assert_close(ours(image)[-1], to_map(run(theirs, image), rows, columns))


@pytest.mark.parametrize(
    "name, config",
    [
        ("vit", dict(hidden_act="gelu_new", layer_norm_eps=1e-4)),
        ("vit", dict(image_size=[8, 32])),
        ("dinov3", dict(rope_theta=10.0, key_bias=True)),
    ],
)
def test_transformers_config_is_followed(tmp_path, name, config):
    model, kind, run = {
        "vit": (hf.ViTModel, hf.ViTConfig, lambda model, image: model(image).last_hidden_state),
        "dinov3": (hf.DINOv3ViTModel, hf.DINOv3ViTConfig, run_dino),
    }[name]
    theirs = faint(model(kind(**WIDE | config)))
    theirs.save_pretrained(tmp_path)
    height, width = config.get("image_size", (16, 16))
    image = torch.randn(1, 3, height, width)
    expected = to_map(run(theirs, image), height // 4, width // 4)
    for source in tmp_path, tmp_path / "model.safetensors":
        assert_close(ViTBackbone.from_pretrained(source)(image)[-1], expected)


def test_transformers_sam(tmp_path):
    grid = dict(num_hidden_layers=3, window_size=3, global_attn_indexes=[1], output_channels=4)
    theirs = faint(hf.SamVisionModel(hf.SamVisionConfig(**HF | grid)))
    theirs.save_pretrained(tmp_path)
    theirs.vision_encoder.neck = torch.nn.Identity()
    image = torch.randn(2, 3, 16, 16)
    expected = theirs(image).last_hidden_state.movedim(-1, 1)
    assert_close(ViTBackbone.from_pretrained(tmp_path)(image)[-1], expected)


def vitdet(**changes):
    grid = dict(image_size=24, pretrain_image_size=16, window_size=4, window_block_indices=[0, 2])
    grid |= dict(num_hidden_layers=3, use_relative_position_embeddings=True)
    return faint(hf.VitDetModel(hf.VitDetConfig(**HF | grid | changes)))


@pytest.mark.parametrize("relative", [True, False])
def test_transformers_vitdet(tmp_path, relative):
    theirs = vitdet(use_relative_position_embeddings=relative)
    theirs.save_pretrained(tmp_path)
    image = torch.randn(2, 3, 20, 36)
    assert_close(ViTBackbone.from_pretrained(tmp_path)(image)[-1], theirs(image).last_hidden_state)


def renamed(state_dict, *renames):
    for pattern, replacement in renames:
        state_dict = {re.sub(pattern, replacement, key): t.clone() for key, t in state_dict.items()}
    return state_dict


def test_detectron2_vitdet(tmp_path):
    theirs = vitdet()
    names = renamed(
        theirs.state_dict(),
        ("embeddings.projection", "patch_embed.proj"),
        ("embeddings.position_embeddings", "pos_embed"),
        ("encoder.layer", "blocks"),
        (".attention.", ".attn."),
    )
    arrays = {key: tensor.numpy() for key, tensor in under("backbone.net.", names).items()}
    (tmp_path / "model_final.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "x"}))
    ours = ViTBackbone.from_pretrained(tmp_path / "model_final.pkl")
    image = torch.randn(2, 3, 20, 36)
    assert_close(ours(image)[-1], theirs(image).last_hidden_state)


def test_mae_starts_vitdet(tmp_path):
    """As in the paper: the class token and final norm go, and relative positions start at zero."""
    mae = timm_model("vit_base_patch16_224", depth=3, num_classes=0).state_dict()
    file = save({"model": mae}, tmp_path)
    grid = dict(img_size=24, window_size=4, global_indices=[1])
    ours = ViTBackbone.from_pretrained(file, family="vitdet", num_heads=2, final_norm=False, **grid)
    theirs = vitdet(use_relative_position_embeddings=False)
    names = renamed(
        mae,
        ("patch_embed.proj", "embeddings.projection"),
        ("pos_embed", "embeddings.position_embeddings"),
        ("blocks", "encoder.layer"),
        (".attn.", ".attention."),
    )
    assert not theirs.load_state_dict(names, strict=False).missing_keys
    image = torch.randn(2, 3, 20, 36)
    assert_close(ours(image)[-1], theirs(image).last_hidden_state)
    new = "new, as expected: blocks.*.attn.rel_pos_h, blocks.*.attn.rel_pos_w (6 tensors)"
    assert new in str(ours.load_report)


def test_original_dinov2(tmp_path):
    """As its training saves it. timm's own reader of that layout says what it means."""
    theirs = timm_model("vit_giant_patch14_reg4_dinov2", mlp_ratio=3)
    original = renamed(
        theirs.state_dict(), ("reg_token", "register_tokens"), ("fc1", "w12"), ("fc2", "w3")
    )
    original |= dict(pos_embed=0.003 * torch.randn(1, 17, 16), mask_token=torch.randn(1, 16))
    theirs.load_state_dict(
        timm.models.vision_transformer.checkpoint_filter_fn(dict(original), theirs)
    )
    chunked = renamed(original, (r"^blocks\.(\d)", r"blocks.\1.\1"))
    ours = ViTBackbone.from_pretrained(
        save({"teacher": under("backbone.", chunked)}, tmp_path), num_heads=2
    )
    image = torch.randn(2, 3, 16, 16)
    assert_close(ours(image)[-1], to_map(theirs.forward_features(image), 4))


def test_original_dinov3(tmp_path):
    theirs = timm_model("vit_small_plus_patch16_dinov3_qkvb")
    original = renamed(
        {key: t for key, t in theirs.state_dict().items() if not key.endswith("_bias")},
        ("reg_token", "storage_tokens"),
        (r"gamma_(\d)", r"ls\1.gamma"),
        ("fc1_g", "w1"),
        ("fc1_x", "w2"),
        ("fc2", "w3"),
    )
    original |= {"mask_token": torch.randn(1, 16), "rope_embed.periods": torch.ones(2)}
    for block in range(2):
        original[f"blocks.{block}.attn.qkv.bias"] = torch.randn(48)
        original[f"blocks.{block}.attn.qkv.bias_mask"] = torch.tensor(
            [1.0, 0, 1]
        ).repeat_interleave(16)
    theirs.load_state_dict(timm.models.eva.checkpoint_filter_fn(dict(original), theirs))
    ours = ViTBackbone.from_pretrained(save(original, tmp_path), num_heads=2)
    image = torch.randn(2, 3, 12, 20)
    assert_close(ours(image)[-1], to_map(theirs.forward_features(image), 3, 5))
    assert not ours.load_report.warnings


def test_original_clip(tmp_path):
    theirs = timm_model("vit_base_patch16_clip_quickgelu_224", num_classes=0)
    original = renamed(
        theirs.state_dict(),
        ("patch_embed.proj", "conv1"),
        ("norm_pre", "ln_pre"),
        (r"^norm\.", "ln_post."),
        (r"norm(\d)", r"ln_\1"),
        ("blocks", "transformer.resblocks"),
        (r"qkv\.", "in_proj_"),
        (r"attn\.proj", "attn.out_proj"),
        ("fc1", "c_fc"),
        ("fc2", "c_proj"),
    )
    original["class_embedding"] = original.pop("cls_token")[0, 0]
    original["positional_embedding"] = original.pop("pos_embed")[0]
    original = under("visual.", original)
    theirs.load_state_dict(timm.models.vision_transformer.checkpoint_filter_fn(original, theirs))
    text = {"transformer.resblocks.0.ln_1.weight": torch.ones(8)}
    ours = ViTBackbone.from_pretrained(save(original | text, tmp_path), num_heads=2)
    image = torch.randn(2, 3, 16, 16)
    assert_close(ours(image)[-1], to_map(theirs.forward_features(image), 4))


@pytest.mark.parametrize(
    "name", ["mmpretrain_vit", "mmpretrain_dinov2", "mmpretrain_sam", "original_sam"]
)
def test_recorded_library(name):
    recorded = torch.load(FIXTURES / f"{name}.pth", weights_only=True)
    heads = {} if "sam" in name else dict(num_heads=2)
    ours = ViTBackbone.from_pretrained(FIXTURES / f"{name}.pth", **heads)
    assert_close(ours(recorded["image"])[-1], recorded["output"])
    assert not ours.load_report.warnings


def test_torchvision(tmp_path):
    theirs = faint(TorchvisionViT(16, 4, 2, 2, 16, 24))
    ours = ViTBackbone.from_pretrained(save(theirs.state_dict(), tmp_path), num_heads=2)
    seen = []
    theirs.encoder.register_forward_hook(lambda module, inputs, output: seen.append(output))
    theirs(image := torch.randn(2, 3, 16, 16))
    assert_close(ours(image)[-1], to_map(seen[0], 4))


@pytest.mark.parametrize(
    "changes",
    [{}, dict(pre_norm=True, final_norm=True, patch_norm=True, qkv_bias=False, num_fcs=3)],
)
def test_mmseg(tmp_path, changes):
    theirs = faint(VisionTransformer(**VIT, **changes))
    ours = ViTBackbone.from_pretrained(save(theirs.state_dict(), tmp_path), num_heads=2)
    assert_same_maps(ours, theirs, torch.randn(2, 3, 13, 27))


def test_heads_that_nothing_shows_are_asked_for(tmp_path):
    file = save(timm_model("vit_small_patch16_224").state_dict(), tmp_path)
    with pytest.raises(ValueError, match="does not say what num_heads is"):
        ViTBackbone.from_pretrained(file)


class TestSettingsThatDisagree:
    CLIP = dict(pre_norm=True, final_norm=True, mlp_channels=40)

    @pytest.fixture
    def clip(self, tmp_path):
        theirs = faint(TRANSFORMERS["clip"][0]())
        theirs.save_pretrained(tmp_path)
        return theirs

    def test_stated_activation_is_an_error(self, tmp_path, clip):
        with pytest.raises(ValueError, match="act_cfg=.*QuickGELU.*backbone has.*'GELU'"):
            initialised(vit, tmp_path, **self.CLIP)

    def test_stated_heads_are_an_error(self, tmp_path, clip):
        with pytest.raises(ValueError, match="num_heads=2, where the backbone has 4"):
            initialised(vit, tmp_path, family="clip", mlp_channels=40, num_heads=4)

    def test_a_meant_change_is_a_warning(self, tmp_path, clip):
        ours = initialised(vit, tmp_path, dict(strict=False), **self.CLIP)
        assert "QuickGELU" in ours.load_report.warnings[0]

    def test_usual_activation_is_a_warning(self, tmp_path, clip):
        ours = initialised(vit, save(clip.state_dict(), tmp_path), **self.CLIP)
        assert "usually go with act_cfg={'type': 'QuickGELU'}" in ours.load_report.warnings[0]

    def test_the_family_settles_it(self, tmp_path, clip):
        ours = initialised(vit, tmp_path, family="clip", mlp_channels=40)
        image = torch.randn(1, 3, 16, 16)
        assert_close(ours(image)[-1], to_map(run_clip(clip, image), 4))
        assert not ours.load_report.warnings

    def test_epsilon_is_a_warning(self, tmp_path):
        theirs = timm_model("vit_small_patch16_224")
        ours = initialised(vit, save(theirs.state_dict(), tmp_path), final_norm=True)
        image = torch.randn(1, 3, 16, 16)
        assert relative_error(ours(image)[-1], to_map(theirs.forward_features(image), 4)) > 1e-3
        assert "'eps': 1e-06" in ours.load_report.warnings[0]

    def test_a_missing_part_names_its_argument(self, tmp_path):
        file = save(timm_model("vit_small_patch14_dinov2").state_dict(), tmp_path)
        with pytest.raises(ValueError, match="Unlike the backbone, it has.*layer_scale"):
            initialised(vit, file)


def test_patch_bias_survives_in_mmsegs_default_vit(tmp_path):
    theirs = timm_model("vit_small_patch16_224", dynamic_img_size=True)
    same = dict(final_norm=True, norm_cfg=dict(type="LN", eps=1e-6), interpolate_antialias=True)
    ours = initialised(vit, save(theirs.state_dict(), tmp_path), **same)
    assert ours.patch_embed.projection.bias is None
    image = torch.randn(1, 3, 12, 28)
    assert_close(ours(image)[-1], to_map(theirs.forward_features(image), 3, 7))
