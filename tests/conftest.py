import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# After that setting, since it imports Triton. mmdet and mmseg need it to import on mmcv-lite.
import vitswin_mm  # noqa: E402, F401

# cuDNN's default of TF32 would blur the fp32 comparisons with the oracles.
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
