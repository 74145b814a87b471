import math

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import randomise, relative_error
from vitswin_mm import SimpleFeaturePyramid


def channel_norm(x, weight, bias):
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    return (x - mean) / (variance + 1e-6).sqrt() * weight[:, None, None] + bias[:, None, None]


def vitdet_pyramid(x, parameters):
    """The four levels of the ViTDet paper, with its parameters taken in order."""

    def take(count):
        return [next(parameters) for _ in range(count)]

    def double(x):
        return F.conv_transpose2d(x, *take(2), stride=2)

    for rescale in (
        lambda x: double(F.gelu(channel_norm(double(x), *take(2)))),
        double,
        lambda x: x,
        lambda x: F.max_pool2d(x, 2, ceil_mode=True),
    ):
        level = channel_norm(F.conv2d(rescale(x), *take(1)), *take(2))
        yield channel_norm(F.conv2d(level, *take(1), padding=1), *take(2))


@pytest.mark.parametrize("size", [(4, 6), (5, 3), (1, 1)])
def test_equals_the_paper(size, device):
    neck = randomise(SimpleFeaturePyramid(32, 16, num_outs=5)).to(device)
    x = torch.randn(2, 32, *size, device=device)
    expected = list(vitdet_pyramid(x, neck.parameters()))
    expected.append(F.max_pool2d(expected[-1], 1, 2))
    for actual, level in zip(neck([x]), expected, strict=True):
        assert actual.is_contiguous()
        assert relative_error(actual, level) < 1e-5


def test_one_map_for_each_level():
    neck = SimpleFeaturePyramid(16, 8, scale_factors=(8, 0.25))
    inputs = [torch.randn(1, 16, 5, 9) for _ in range(2)]
    for index, (level, scale) in enumerate(zip(neck(inputs), (8, 0.25), strict=True)):
        assert level.shape == (1, 8, math.ceil(5 * scale), math.ceil(9 * scale))
        assert torch.equal(level, neck([inputs[index]])[index])


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match="scale_factors"):
        SimpleFeaturePyramid(16, scale_factors=(3, 1))
    with pytest.raises(ValueError, match="num_outs"):
        SimpleFeaturePyramid(16, num_outs=3)
    with pytest.raises(ValueError, match="out_indices"):
        SimpleFeaturePyramid(16, 8)([torch.randn(1, 16, 2, 2)] * 2)
