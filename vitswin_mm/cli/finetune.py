"""Train a detector or a segmentor on your own images, from pretrained weights.

DATA is a folder of images with COCO .json or Pascal VOC .xml annotations, or with a folder of
masks. The task and the classes are read from it, and it is never changed.
"""

import argparse
import shlex
from pathlib import Path

from mmengine.config import DictAction

from ..finetune.backbones import BACKBONE_HELP
from . import UsageError
from ._config import package_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--backbone", default="swin-t", help=BACKBONE_HELP)
    parser.add_argument("--work-dir", type=Path, help="a new folder (default: work_dirs/DATA)")
    parser.add_argument(
        "--task", choices=["detection", "segmentation"], help="for data with both boxes and masks"
    )
    parser.add_argument(
        "--classes", nargs="+", metavar="NAME", help="names for the masks' values, lowest first"
    )
    suited = parser.add_argument_group("settings that by default suit the data and the device")
    suited.add_argument("--steps", type=int, help="length of training")
    suited.add_argument("--size", type=int, help="long side of the images in training")
    suited.add_argument("--batch-size", type=int)
    suited.add_argument("--workers", type=int, help="processes that load images")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--stock-backbone", action="store_true", help="train mmdet's or mmseg's Swin, to compare"
    )
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, metavar="KEY=VALUE")
    parser.add_argument(
        "--no-train", action="store_true", help="check the data, write the config and stop"
    )


def run(args: argparse.Namespace) -> None:
    for name, least in dict(steps=1, size=32, batch_size=1, workers=0, seed=0).items():
        if (value := getattr(args, name)) is not None and value < least:
            raise UsageError(f"--{name.replace('_', '-')} must be at least {least}, not {value}")
    folder = (args.work_dir or Path("work_dirs", args.data.resolve().name)).resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty: remove it, or give another --work-dir")
    package_folder("mmcv")
    from ..finetune.config import Settings
    from ..finetune.dataset import read_dataset
    from ..finetune.run import prepare, train

    options = args.cfg_options or {}
    settings = Settings(args.steps, args.size, args.batch_size, args.workers, args.seed, options)
    dataset = read_dataset(args.data, args.task, args.classes)
    print(dataset, flush=True)
    package_folder("mmdet" if dataset.task == "detection" else "mmseg")
    config = prepare(folder, dataset, args.backbone, args.stock_backbone, settings)

    def command(*words: object) -> str:
        stock = ["--stock-backbone"] * args.stock_backbone
        return "  " + shlex.join(["vitswin-mm", *map(str, words), *stock])

    print(f"Config: {config}", flush=True)
    if args.no_train:
        print("Train it with:", command("train", config), sep="\n")
        return
    scores, checkpoint = train(config)
    print(
        scores,
        f"Curves: {folder / 'curves.png'}",
        f"Truth (left) beside prediction (right): {folder / 'predictions'}",
        "Predict on new images with:",
        command("predict", config, checkpoint, "IMAGES"),
        sep="\n",
    )
