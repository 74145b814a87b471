"""Our own state dict: its format, and the tools that have to accept it."""

import json

import pytest
import safetensors.torch
import torch
from mmengine.model import ExponentialMovingAverage

from tests.weights.common import (
    FIXTURES,
    assert_close,
    assert_same_maps,
    assert_same_state,
    save,
    swin,
    vit,
)
from vitswin_mm import SwinBackbone, ViTBackbone


@pytest.mark.parametrize("kind", [SwinBackbone, ViTBackbone])
def test_format_1_still_opens(kind):
    """These files are never to be written again: they stand for what users have saved."""
    file = FIXTURES / f"format_1_{kind.kind.lower()}.pth"
    recorded = torch.load(file, weights_only=True)
    assert json.loads(bytes(recorded["state_dict"]["_extra_state"].tolist()))["format"] == 1
    assert_close(kind.from_pretrained(file)(recorded["image"])[-1], recorded["output"])


def test_a_later_format_asks_for_an_upgrade():
    state = swin().state_dict()
    state["_extra_state"] = torch.tensor(list(b'{"format": 2}'), dtype=torch.uint8)
    with pytest.raises(ValueError, match="has format 2.*upgrade vitswin_mm"):
        swin().load_state_dict(state)


@pytest.mark.parametrize(
    "build, changes",
    [
        (swin, dict(qk_scale=0.3, norm_cfg=dict(type="LN", eps=0.1), act_cfg=dict(type="ReLU"))),
        (
            swin,
            dict(strides=(4, 1), mlp_ratio=2.5, qkv_bias=False, patch_norm=False, out_indices=0),
        ),
        (swin, dict(version=2, window_size=(4, 2), pretrained_window_sizes=(3, 0))),
        (vit, dict(num_heads=4, with_cls_token=False, interpolate_mode="bilinear", num_fcs=3)),
        (vit, dict(family="clip", patch_size=(4, 2), patch_pad="same", final_norm="all")),
        (vit, dict(family="dinov2_reg", act_cfg=dict(type="SwiGLU"), pyramid=True, out_indices=1)),
        (vit, dict(family="dinov3", rope_base=30.0)),
        (vit, dict(family="vitdet", window_size=3, global_indices=[0], pretrain_img_size=(8, 12))),
        (vit, dict(family="sam", window_size=3, global_indices=[], img_size=(16, 24))),
    ],
)
def test_our_safetensors_rebuild_the_backbone(tmp_path, build, changes):
    source = build(**changes)
    safetensors.torch.save_file(source.state_dict(), tmp_path / "ours.safetensors")
    ours = type(source).from_pretrained(tmp_path / "ours.safetensors")
    assert_same_maps(ours, source, torch.randn(1, 3, 22, 37))
    assert (ours.load_report.filled, ours.load_report.warnings) == (1, [])


def test_bfloat16_copy_keeps_the_record(tmp_path):
    state = {key: tensor.bfloat16() for key, tensor in vit(num_heads=4).state_dict().items()}
    assert ViTBackbone.from_pretrained(save(state, tmp_path)).num_heads == 4


@pytest.mark.parametrize("update_buffers", [False, True])
def test_ema(update_buffers):
    model, other = swin(), swin()
    average = ExponentialMovingAverage(model, momentum=0.5, update_buffers=update_buffers)
    average.update_parameters(model)
    average.update_parameters(other)
    restored = ExponentialMovingAverage(swin(), update_buffers=update_buffers)
    restored.load_state_dict(average.state_dict())
    assert_close(restored.module.norm1.bias, (model.norm1.bias + other.norm1.bias) / 2)


def test_parameters_alone_load_strictly():
    source, ours = swin(), swin()
    ours.load_state_dict(dict(source.named_parameters()))
    assert_same_state(ours, source.state_dict())


def test_a_few_of_our_tensors_are_left_to_torch():
    ours, few = swin(), {"norm0.bias": torch.ones(8)}
    assert "norm0.weight" in ours.load_state_dict(few, strict=False).missing_keys
    assert torch.equal(ours.norm0.bias, few["norm0.bias"])


def test_assigning_into_a_meta_backbone():
    recorded = torch.load(FIXTURES / "transformers_4_swin.pth", weights_only=True)
    with torch.device("meta"):
        ours = swin(embed_dims=4, patch_size=2, strides=(2, 2))
    ours.load_state_dict(recorded["state_dict"], assign=True)
    assert_close(ours(recorded["image"])[-1], recorded["output"])
