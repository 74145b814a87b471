"""The deformable attention kernel against grid_sample in float64."""

import pytest
import torch

from tests.helpers import assert_all_close, outputs_and_gradients
from vitswin_mm.ops.deformable_attention import deformable_attention


@pytest.mark.parametrize(("head_size", "points"), [(32, 4), (6, 3)])
def test_equals_float64(head_size, points, dtype, tolerance, device):
    shapes = torch.tensor([[5, 7], [3, 2], [1, 1]], device=device)
    value = torch.randn(2, 42, 3, head_size, device=device).to(dtype)
    locations = torch.rand(2, 5, 3, 3, points, 2, device=device) * 1.6 - 0.3
    inputs = [value, locations, torch.rand(2, 5, 3, 3, points, device=device)]

    def run(inputs, backend):
        return outputs_and_gradients(
            lambda value, *rest: deformable_attention(value, shapes, *rest, backend), inputs
        )

    actual = run(inputs, "triton")
    assert actual[0].dtype == dtype
    assert_all_close(actual, run([x.double() for x in inputs], "torch"), tolerance)
