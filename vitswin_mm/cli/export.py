"""Export a backbone to ONNX, for any batch size, height and width.

The model is checked in onnxruntime at several sizes before it is written. It takes images that are
already normalised. This needs the extra: pip install ".[export]"
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

from mmengine.config import DictAction

from . import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", help="a checkpoint, whole models included, or a name on the hub")
    parser.add_argument("output", type=Path, help="the .onnx file to write")
    parser.add_argument(
        "--options",
        nargs="+",
        action=DictAction,
        default={},
        metavar="KEY=VALUE",
        help="arguments of the backbone, as in out_indices=1,2,3 or pyramid=True",
    )
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def run(args: argparse.Namespace) -> None:
    from ..export import export_onnx
    from ..finetune.backbones import InputError, Pretrained

    if args.output.exists() and not args.force:
        raise FileExistsError(f"{args.output} exists; pass --force to replace it")
    if missing := [name for name in ("onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UsageError(f'{missing[0]} is not installed. In a clone, run: pip install ".[export]"')
    try:
        backbone = Pretrained(args.weights).load(**args.options)
    except (InputError, TypeError) as error:
        raise UsageError(str(error)) from None
    args.output.parent.mkdir(parents=True, exist_ok=True)
    difference = export_onnx(backbone, args.output)
    print(f"Wrote {args.output}; in onnxruntime it differs from PyTorch by {difference:.1e}")
