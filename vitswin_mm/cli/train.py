"""Train a detector or a segmentor from a config."""

import argparse

from mmengine.runner import find_latest_checkpoint

from . import UsageError
from ._config import (
    add_config_arguments,
    add_runner_arguments,
    build_runner,
    load_config,
    work_dir_of,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_runner_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from a checkpoint (default: the last whole one in the work directory)",
    )
    parser.add_argument("--amp", action="store_true", help="train an fp32 config in fp16")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the total batch"
    )


def run(args: argparse.Namespace) -> None:
    cfg = load_config(args)
    if args.amp and cfg.optim_wrapper.get("type", "OptimWrapper") == "OptimWrapper":
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if args.auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise UsageError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    checkpoint = args.resume
    if checkpoint == "auto":  # With none to resume, the config's `load_from` still applies.
        checkpoint = find_latest_checkpoint(work_dir_of(cfg, args))
    if checkpoint:
        cfg.resume, cfg.load_from = True, checkpoint
    build_runner(cfg, args).train()
