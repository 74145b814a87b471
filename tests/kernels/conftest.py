import pytest
import torch


@pytest.fixture(autouse=True)
def poisoned_buffers(monkeypatch, kernels):
    """Fresh buffers hold NaN, so that an element which a kernel fails to write shows."""
    new_empty, empty_like = torch.Tensor.new_empty, torch.empty_like

    def poison(allocate):
        def poisoned(*args, **kwargs):
            buffer = allocate(*args, **kwargs)
            return buffer.fill_(torch.nan) if buffer.is_floating_point() else buffer

        return poisoned

    monkeypatch.setattr(torch.Tensor, "new_empty", poison(new_empty))
    monkeypatch.setattr(torch, "empty_like", poison(empty_like))


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=str)
def dtype(request, device):
    if request.param == torch.bfloat16 and device.type == "cpu":
        pytest.skip("Triton's interpreter has no bfloat16")
    return request.param


@pytest.fixture
def tolerance(dtype):
    """For the relative error against float64: a few roundings of each dtype."""
    return {torch.float32: 3e-6, torch.float16: 1.5e-3, torch.bfloat16: 1.2e-2}[dtype]
