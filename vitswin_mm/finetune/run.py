"""The steps of a fine-tuning run, in order."""

import contextlib
import io
import shutil
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.runner import Runner

from .backbones import Pretrained, stock_weights
from .config import Settings, write_config
from .dataset import Dataset
from .files import InputError
from .progress import Progress
from .report import class_table, draw_predictions, plot_curves


def prepare(
    folder: Path, dataset: Dataset, backbone_name: str, stock: bool, settings: Settings
) -> Path:
    """Check the weights, and only then write the annotations and the config, which is returned."""
    pretrained = Pretrained(backbone_name)
    options: dict[str, Any] = dict(in_channels=3, drop_path_rate=0.1, out_indices=None)
    if not pretrained.is_swin:
        options |= dict(pyramid=True, out_origin=False)
    elif len(pretrained.arguments["depths"]) != 4:
        raise InputError(f"{backbone_name} is not a Swin of four stages, which the heads need")
    elif dataset.task == "detection":
        options |= dict(out_indices=(1, 2, 3))
    with contextlib.redirect_stdout(io.StringIO()):  # Training reports on the same load.
        backbone = pretrained.load(**options)
    entry = pretrained.config(**options)
    checkpoint = stock_weights(backbone) if stock else None

    stock_file = str(folder / "stock_weights.pth")
    if checkpoint:
        entry |= dict(
            type="SwinTransformer", init_cfg=dict(type="Pretrained", checkpoint=stock_file)
        )
    config = write_config(folder, dataset, entry, backbone.out_channels, settings)
    dataset.write(folder / "annotations")
    if checkpoint:
        torch.save(checkpoint, stock_file)
    return config


def train(config: Path) -> tuple[str, Path]:
    """Train, and write the report beside the config. Returns the scores and the checkpoint."""
    folder, progress = config.parent, Progress()
    # The Runner keeps all that it prints in its own log file.
    with contextlib.redirect_stdout(io.StringIO()) as log, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mm(engine|cv|det|seg)")
        try:
            runner = Runner.from_cfg(Config.fromfile(config))
            runner.register_hook(progress)
            start = time.perf_counter()
            runner.train()
        except Exception:
            if not progress.losses:  # Nothing is worth keeping, and it would block a second try.
                _remove_outputs(folder)
            raise
        seconds = time.perf_counter() - start
        plot_curves(progress, folder / "curves.png")
        draw_predictions(runner, folder / "predictions")

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    headline = ", ".join(f"{name} {score:g}" for name, score in progress.latest().items())
    summary = f"{headline} after {runner.iter} steps, in {seconds:.0f} s on {device}"
    scores = class_table(log.getvalue()) + summary
    (folder / "scores.txt").write_text(scores + "\n", "utf-8")
    return scores, Path(runner.message_hub.get_info("last_ckpt"))


def _remove_outputs(folder: Path) -> None:
    for name in ("annotations", "training"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in ("config.py", "recipe.py", "stock_weights.pth"):
        (folder / name).unlink(missing_ok=True)
