"""Show versions, the device, which backend will run and why, and which repairs are active."""

import argparse
import importlib.metadata
import platform

import torch

from .. import __version__
from ..compat import REPAIRS
from ..ops.backend import why_not_triton
from ._config import PACKAGE

# Each import name, with the distributions that provide it.
DISTRIBUTIONS = {
    "torch": ["torch"],
    "torchvision": ["torchvision"],
    "triton": ["triton", "pytorch-triton"],
    "numpy": ["numpy"],
    "mmengine": ["mmengine", "mmengine-lite", "onedl-mmengine"],
    "mmcv": ["mmcv", "mmcv-lite", "onedl-mmcv"],
    "mmdet": ["mmdet", "onedl-mmdetection"],
    "mmseg": ["mmsegmentation", "onedl-mmsegmentation"],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> None:
    rows = {"vitswin_mm": __version__, "python": platform.python_version()}
    rows |= {name: _describe(providers) for name, providers in DISTRIBUTIONS.items()}
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    rows["device"] = torch.cuda.get_device_name() if device.type == "cuda" else "cpu"
    obstacle = why_not_triton(device)
    rows["backend"] = f"torch: {obstacle}" if obstacle else "triton: the fused kernels run here"
    rows["configs"] = str((PACKAGE / "configs").resolve())
    for label, value in rows.items():
        print(f"{label:<12}{value}")
    print("\nRepairs")
    for repair, active in REPAIRS.items():
        summary = (repair.__doc__ or repair.__name__).partition("\n")[0]
        print(f"  {'active' if active else 'not needed':<12}{summary}")


def _describe(providers: list[str]) -> str:
    found = [
        f"{distribution.version} ({name})"
        for name in providers
        for distribution in [*importlib.metadata.distributions(name=name)][:1]
    ]
    if len(found) > 1:
        return f"{' and '.join(found)}: these overwrite each other; remove both and install one"
    return found[0] if found else "not installed"
