"""What a run leaves to look at: scores, curves and pictures."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

from .files import read_image
from .progress import Progress

PICTURES = 6


def class_table(log: str) -> str:
    """The last validation's scores for each class, which the metrics log and do not return."""
    *_, last_validation = re.split(r"Evaluating bbox\.\.\.|per class results:", log)
    table = re.search(r"^\+-.*\+\n(?:[+|].*\n)+", last_validation, re.MULTILINE)
    return table[0] if table else "Nothing was detected: train for more --steps.\n"


def plot_curves(progress: Progress, file: Path) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    loss, scores = figure.subplots(1, 2)
    steps = np.arange(1, len(progress.losses) + 1)
    window = np.ones(len(steps) // 40 + 1)
    loss.plot(steps, progress.losses, color="C0", alpha=0.25)
    loss.plot(steps[len(window) - 1 :], np.convolve(progress.losses, window / len(window), "valid"))
    loss.set(title="Training loss", xlabel="step")
    for name in progress.latest():
        values = [each[name] for each in progress.scores.values()]
        scores.plot(list(progress.scores), values, "o-", label=name)
    scores.set(title="Validation", xlabel="step", xlim=loss.get_xlim())
    scores.legend()
    figure.savefig(file, dpi=120)


@torch.no_grad()
def draw_predictions(runner: Runner, folder: Path) -> None:
    """Validation images from across the set: the truth on the left, the prediction on the right."""
    dataset, model = runner.val_dataloader.dataset, runner.model.eval()
    runner.visualizer.dataset_meta = dataset.metainfo
    for index in np.unique(np.linspace(0, len(dataset) - 1, PICTURES).astype(int)).tolist():
        (sample,) = model.test_step(pseudo_collate([dataset[index]]))
        source = Path(sample.img_path)
        target = folder / f"{index}_{source.stem}.png"
        with matplotlib.rc_context({"text.parse_math": False}):  # A class name may hold a $.
            image = read_image(source).copy()
            runner.visualizer.add_datasample(source.name, image, sample, out_file=str(target))
