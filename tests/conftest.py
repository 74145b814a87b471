import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# After that setting, since the package imports Triton. It also lets mmdet import on mmcv-lite.
from vitswin_mm.ops.backend import _obstacle  # noqa: E402

# cuDNN's default of TF32 would blur the fp32 comparisons with the oracles.
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def kernels(device):
    """For a test that runs the kernels, on the GPU or in Triton's interpreter."""
    pytest.importorskip("triton")
    if reason := _obstacle("triton", device, torch.float32):
        pytest.skip(reason)
