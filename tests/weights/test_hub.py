"""Real weights, by their names on the hub, against the libraries that published them."""

import pytest
import timm
import torch
import transformers

from tests.helpers import relative_error
from tests.weights.common import to_map
from vitswin_mm import SwinBackbone, ViTBackbone

pytestmark = pytest.mark.hub
TIMM_SWIN = "timm/swin_tiny_patch4_window7_224.ms_in1k"


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def fetch(kind, name):
    try:
        backbone = kind.from_pretrained(name)
    except FileNotFoundError as error:
        if "hub did not supply it" not in str(error):
            raise
        pytest.skip(str(error))
    assert not backbone.load_report.warnings
    return backbone


def assert_agrees(actual, expected):
    """Trained weights magnify fp32 rounding more than the small random ones do."""
    assert relative_error(actual, expected) < 1e-4


def test_timm_swin():
    ours, image = fetch(SwinBackbone, f"hf://{TIMM_SWIN}"), torch.randn(1, 3, 448, 448)
    theirs = timm.create_model(f"hf-hub:{TIMM_SWIN}", pretrained=True, img_size=448).eval()
    assert_agrees(ours(image)[-1], theirs.forward_features(image).movedim(-1, 1))


def test_transformers_swin():
    name, image = "microsoft/swin-tiny-patch4-window7-224", torch.randn(1, 3, 448, 448)
    ours, theirs = fetch(SwinBackbone, name), transformers.AutoModel.from_pretrained(name)
    assert_agrees(ours(image)[-1], to_map(theirs(image).last_hidden_state, 14))


@pytest.mark.parametrize(
    "name, patch, options",
    [
        ("facebook/dinov2-small", 14, {}),
        ("google/vit-base-patch16-224", 16, dict(interpolate_pos_encoding=True)),
    ],
)
def test_transformers_vit(name, patch, options):
    ours, theirs = fetch(ViTBackbone, name), transformers.AutoModel.from_pretrained(name)
    image = torch.randn(1, 3, 9 * patch, 13 * patch)
    assert_agrees(ours(image)[-1], to_map(theirs(image, **options).last_hidden_state, 9, 13))


def test_timm_vit():
    name, image = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", torch.randn(1, 3, 144, 208)
    ours = fetch(ViTBackbone, name)
    theirs = timm.create_model(f"hf-hub:{name}", pretrained=True, dynamic_img_size=True).eval()
    assert_agrees(ours(image)[-1], to_map(theirs.forward_features(image), 9, 13))
