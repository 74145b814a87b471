"""The attention kernels against the plain form in float64, which tests/backbones ties to mmdet."""

import functools

import pytest
import torch

from tests.helpers import assert_all_close, outputs_and_gradients, relative_error
from vitswin_mm.ops.window_attention import window_attention

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def make_inputs(batch, height, width, window, heads, head_size, dtype, device):
    channels = 3 * heads * head_size
    return (
        torch.randn(batch, height, width, channels, device=device).to(dtype),
        torch.randn(channels, device=device).to(dtype).float(),
        torch.randn((2 * window - 1) ** 2, heads, device=device),
    )


def run(inputs, window, shift, backend, scale=0.2):
    attend = functools.partial(
        window_attention, window=window, shift=shift, scale=scale, backend=backend
    )
    return outputs_and_gradients(attend, inputs)


def reference(inputs, window, shift, scale=0.2):
    return run([x.double() for x in inputs], window, shift, "torch", scale)


@pytest.mark.parametrize(
    ("batch", "height", "width", "window", "shift", "heads", "head_size"),
    [
        (2, 9, 15, 7, 3, 2, 32),
        (1, 7, 14, 7, 0, 1, 32),
        (3, 1, 1, 7, 3, 1, 32),
        (1, 13, 5, 12, 6, 2, 32),
        (1, 12, 11, 12, 0, 1, 32),
        (1, 5, 3, 2, 1, 3, 16),
        (1, 9, 8, 8, 4, 1, 64),
        (1, 4, 10, 9, 4, 1, 24),
        (1, 3, 14, 14, 7, 1, 48),
        (1, 15, 3, 16, 8, 1, 64),
    ],
)
def test_equals_float64(
    batch, height, width, window, shift, heads, head_size, dtype, tolerance, device
):
    inputs = make_inputs(batch, height, width, window, heads, head_size, dtype, device)
    actual = run(inputs, window, shift, "triton")
    assert actual[0].dtype == dtype
    assert_all_close(actual, reference(inputs, window, shift), tolerance)


def test_the_shift_mask_is_minus_100_and_not_infinite(device):
    qkv, padding, table = make_inputs(1, 7, 7, 7, 1, 32, torch.float32, device)
    inputs = (qkv, padding, table * 60)
    assert relative_error(run(inputs, 7, 3, "triton")[0], reference(inputs, 7, 3)[0]) < 2e-5


def test_scores_beyond_the_range_of_fp16_stay_finite(device):
    qkv, padding, table = make_inputs(1, 7, 8, 7, 1, 32, torch.float16, device)
    inputs = (qkv * 300, padding, table)
    assert relative_error(run(inputs, 7, 3, "triton")[0], reference(inputs, 7, 3)[0]) < 1.5e-3


def test_takes_strided_inputs(device):
    qkv, padding, table = make_inputs(1, 8, 6, 7, 2, 32, torch.float32, device)
    inputs = (qkv.transpose(1, 2), padding, table.t().contiguous().t())
    assert_all_close(run(inputs, 7, 3, "triton"), reference(inputs, 7, 3), 3e-6)


@pytest.mark.parametrize(
    ("window", "head_size", "dropout", "cause"),
    [(17, 16, 0.0, "windows up to 16"), (4, 80, 0.0, "head sizes"), (4, 16, 0.1, "dropout")],
)
def test_triton_backend_names_what_it_cannot_do(window, head_size, dropout, cause, device):
    inputs = make_inputs(1, 4, 4, window, 1, head_size, torch.float32, device)
    with pytest.raises(RuntimeError, match=cause):
        window_attention(*inputs, window, 0, 1.0, dropout, "triton")
    assert window_attention(*inputs, window, 0, 1.0, dropout, "auto").shape == (1, 4, 4, head_size)


@needs_gpu
@pytest.mark.parametrize("window", [7, 12])
def test_long_runs_of_windows_are_right_and_repeatable(window, dtype, tolerance):
    inputs = make_inputs(2, 150, 201, window, 3, 32, dtype, "cuda")
    first, second = (run(inputs, window, window // 2, "triton") for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert_all_close(first, reference(inputs, window, window // 2), tolerance)


@needs_gpu
def test_fp32_follows_the_tf32_setting(monkeypatch):
    inputs = make_inputs(1, 14, 14, 7, 2, 32, torch.float32, "cuda")
    exact = reference(inputs, 7, 3)[0]
    assert relative_error(run(inputs, 7, 3, "triton")[0], exact) < 1e-6
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert 1e-5 < relative_error(run(inputs, 7, 3, "triton")[0], exact) < 3e-3
