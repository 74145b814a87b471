"""Turn a checkpoint trained here into one for stock mmdet or mmseg.

It takes a whole model or a backbone alone. The result loads strictly into the same config with the
stock backbone's type. It holds the weights and the dataset's classes, and no optimizer state.
"""

import argparse
import os
from pathlib import Path

import torch
from mmengine.runner.checkpoint import CheckpointLoader

from ..weights.sources import plain_meta, tensors_of
from ..weights.stock import to_stock
from . import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="the checkpoint to convert")
    parser.add_argument("output", type=Path, help="the .pth file to write")
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def run(args: argparse.Namespace) -> None:
    output = args.output
    if output.exists() and not args.force:
        raise FileExistsError(f"{output} exists; pass --force to replace it")
    if output.suffix == ".safetensors":
        raise UsageError("stock mmdet and mmseg cannot read .safetensors; name a .pth file")
    try:
        checkpoint = CheckpointLoader.load_checkpoint(args.checkpoint, "cpu", logger="silent")
        state_dict = to_stock(tensors_of(checkpoint))
    except ValueError as error:
        raise UsageError(f"cannot convert {args.checkpoint}: {error}") from None
    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_name(f"{output.name}.{os.getpid()}.partial")
    # Nothing else: on current torch, stock cannot unpickle the Runner's log.
    torch.save({"state_dict": state_dict, "meta": plain_meta(checkpoint)}, partial)
    partial.replace(output)
    print(f"Wrote {output}")
