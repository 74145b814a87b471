"""Draw each stage's feature map for an image, with the windows and the padding."""

import argparse
from pathlib import Path

from ..finetune.backbones import BACKBONE_HELP, Pretrained
from ..finetune.files import read_image
from . import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("--backbone", default="swin-t", help=BACKBONE_HELP)
    parser.add_argument(
        "--size", type=int, default=640, help="shrink a longer side to this (default: %(default)s)"
    )
    parser.add_argument(
        "--out", type=Path, help="the picture (default: work_dirs/features/IMAGE_BACKBONE.png)"
    )


def run(args: argparse.Namespace) -> None:
    from ..finetune.features import draw_levels, extract_levels, shrink

    name = f"{args.image.stem}_{Path(args.backbone).stem}.png"
    out = args.out or Path("work_dirs/features", name)
    if args.out and out.exists():
        raise UsageError(f"{out} exists: remove it, or give another --out")
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg"):
        raise UsageError(f"--out must be a .png, .jpg, .pdf or .svg file, not {out}")
    if args.size < 1:
        raise UsageError(f"--size must be at least 1, not {args.size}")
    image = shrink(read_image(args.image), args.size)
    levels = list(extract_levels(Pretrained(args.backbone), image))
    draw_levels(image, levels, out)
    print(f"Wrote {out}")
