"""Run a checkpoint on images, and write pictures of its predictions."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from ..finetune.files import IMAGE_SUFFIXES, read_image
from . import UsageError
from ._config import add_config_arguments, load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument(
        "--out-dir",
        type=Path,
        default=Path("work_dirs/predictions"),
        help="gets pictures in vis/, and boxes or label maps in preds/ (default: %(default)s)",
    )
    parser.add_argument(
        "--score-thr", type=float, default=0.3, help="lowest score drawn (default: %(default)s)"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def run(args: argparse.Namespace) -> None:
    images = list_images(args.images)
    cfg = load_config(args)
    if cfg.get("default_scope") == "mmseg":
        from mmseg.apis import MMSegInferencer

        segmentor = MMSegInferencer(cfg, args.checkpoint, device=args.device)
        segmentor.show_progress = False
        (args.out_dir / "preds").mkdir(parents=True, exist_ok=True)
        # One call each, to name the label map after its image and to hold one at a time.
        for image in _checked(images):
            (prediction,) = segmentor.forward(next(segmentor.preprocess([str(image)])))
            pictures = str(args.out_dir / "vis")
            segmentor.visualize([str(image)], [prediction], img_out_dir=pictures, opacity=0.5)
            labels = prediction.pred_sem_seg.data[0].cpu().numpy()
            labels = labels.astype("uint8" if labels.max() < 256 else "uint16")
            Image.fromarray(labels).save(args.out_dir / "preds" / f"{image.stem}.png")
    else:
        from mmdet.apis import DetInferencer

        detector = DetInferencer(cfg, args.checkpoint, device=args.device, show_progress=False)
        for image in _checked(images):
            detector(
                str(image),
                out_dir=str(args.out_dir),
                pred_score_thr=args.score_thr,
                no_save_pred=False,
            )
    print(f"Wrote {len(images)} pictures to {args.out_dir / 'vis'}")


def _checked(images: list[Path]) -> Iterator[Path]:
    """The inferencers name no unreadable file, and draw in the input's format, even a grey one."""
    for image in images:
        pixels = read_image(image)
        if image.suffix.lower() != ".pgm":
            yield image
            continue
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, f"{image.stem}.png")
            Image.fromarray(pixels).save(copy)
            yield copy


def list_images(paths: list[Path]) -> list[Path]:
    images = []
    for path in paths:
        if path.is_file():
            images.append(path)
            continue
        found = sorted(file for file in path.glob("*") if file.suffix.lower() in IMAGE_SUFFIXES)
        if not found:
            raise UsageError(f"{path} is neither an image nor a folder with images")
        images += found
    name, count = Counter(image.stem for image in images).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"{count} images are named {name}: their results would overwrite each other"
        )
    return images
