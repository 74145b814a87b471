"""The progress bar, and the history that the curves are drawn from."""

import sys
from typing import Any

from mmengine.hooks import Hook
from tqdm import tqdm

# The metrics' keys, and the names under which they are shown.
HEADLINE_SCORES = {"coco/bbox_mAP_50": "mAP50", "coco/bbox_mAP": "mAP", "mIoU": "mIoU"}


class Progress(Hook):
    def __init__(self) -> None:
        self.losses: list[float] = []
        self.scores: dict[int, dict[str, float]] = {}  # by step

    def before_train(self, runner: Any) -> None:
        # On stderr, because the Runner's own output is kept from the terminal.
        if report := getattr(runner.model.backbone, "load_report", None):
            print(report, file=sys.stderr)
        interval = 0.2 if sys.stderr.isatty() else 10
        self.bar = tqdm(desc="Training", total=runner.max_iters, unit="step", mininterval=interval)

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.losses.append(outputs["loss"].item())
        recent = self.losses[-20:]
        self.bar.set_postfix(self.latest() | dict(loss=sum(recent) / len(recent)), refresh=False)
        self.bar.update()

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        scores = {name: float(metrics[k]) for k, name in HEADLINE_SCORES.items() if k in metrics}
        # mmdet returns no metrics for a model that detects nothing.
        self.scores[runner.iter] = scores or dict(mAP50=0.0, mAP=0.0)

    def after_train(self, runner: Any) -> None:
        self.bar.set_postfix(self.latest())
        self.bar.close()

    def latest(self) -> dict[str, float]:
        return self.scores[max(self.scores)] if self.scores else {}
