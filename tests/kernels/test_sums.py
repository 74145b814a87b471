import pytest
import torch

from tests.helpers import relative_error


@pytest.mark.parametrize("shape", [(1, 1), (37, 21), (1500, 40), (3, 8200), (33000, 5)], ids=str)
def test_equals_float64(shape, dtype, device):
    from vitswin_mm.kernels.sums import sum_rows

    x = (torch.randn(shape, device=device) + 1).to(dtype)
    sums = sum_rows(x)
    assert sums.dtype == torch.float32
    assert relative_error(sums, x.double().sum(0)) < 1e-6


def test_no_rows_give_zeros(device):
    from vitswin_mm.kernels.sums import sum_rows

    assert sum_rows(torch.ones(4, 24, device=device)[4:]).tolist() == [0] * 24
