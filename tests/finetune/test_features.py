import numpy as np
import pytest
import torch
from PIL import Image

from tests.finetune.folders import write_image
from vitswin_mm.cli import main
from vitswin_mm.finetune.backbones import Pretrained
from vitswin_mm.finetune.features import extract_levels, principal_colours


@pytest.mark.parametrize(
    ("backbone", "padded"),
    [
        ("swin", [(48, 80), (64, 96), (64, 128), (128, 128)]),
        ("dinov2", [(42, 70)] * 4),
        ("sam", [(64, 96)] * 3 + [(48, 80)]),
    ],
)
def test_padding_is_that_of_each_level(weights, backbone, padded):
    levels = extract_levels(Pretrained(weights[backbone]), np.zeros((35, 70, 3), np.uint8))
    assert [level.extent(whole_windows=True) for level in levels] == padded


def test_colours_separate_unlike_tokens():
    features = torch.randn(8, 1, 1).repeat(1, 4, 6)
    features[:, :, 3:] = torch.randn(8, 1, 1)
    red = principal_colours(features)[..., 0]
    assert np.allclose(abs(red[:, :3] - red[:, 3:]), 1, atol=1e-4)


@pytest.mark.parametrize("backbone", ["swin", "dinov2"])
def test_command(tmp_path, weights, backbone):
    write_image(image := tmp_path / "é.PNG", "P", size=(200, 9))
    out = tmp_path / "out" / "features.png"
    command = ["features", str(image), "--backbone", weights[backbone], "--size", "100"]
    main([*command, "--out", str(out)])
    pixels = np.asarray(Image.open(out).convert("RGB"), int)
    yellow = (pixels[..., :2].min(-1) > 240) & (pixels[..., 2] < 100)
    assert pixels.shape[1] == 1600
    assert yellow[: len(pixels) // 2].any() == (backbone == "swin")
    with pytest.raises(SystemExit, match="exists"):
        main([*command, "--out", str(image)])
