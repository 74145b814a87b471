"""Score a checkpoint on a config's test set."""

import argparse
import os

from mmengine.config import Config

from . import UsageError
from ._config import add_config_arguments, add_runner_arguments, build_runner, load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint")
    add_runner_arguments(parser)
    parser.add_argument("--out", help="keep the predictions: a .pkl for mmdet, a folder for mmseg")
    parser.add_argument("--show", action="store_true", help="show the predictions in a window")
    parser.add_argument("--show-dir", help="save pictures of the predictions here")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds for each with --show")
    parser.add_argument("--tta", action="store_true", help="use the config's tta_model")


def run(args: argparse.Namespace) -> None:
    cfg = load_config(args)
    is_segmentor = cfg.get("default_scope") == "mmseg"
    cfg.load_from, cfg.resume = args.checkpoint, False
    if args.show or args.show_dir:
        _draw_predictions(cfg, args, is_segmentor)
    if args.tta:
        _augment_at_test_time(cfg)
    if args.out and is_segmentor:
        cfg.test_evaluator.output_dir = args.out
    elif args.out and not args.out.endswith((".pkl", ".pickle")):
        raise UsageError(f"--out must name a .pkl file for a detector, not {args.out}")

    runner = build_runner(cfg, args)
    if args.out and not is_segmentor:
        from mmdet.evaluation import DumpDetResults

        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=args.out))
    runner.test()


def _draw_predictions(cfg: Config, args: argparse.Namespace, is_segmentor: bool) -> None:
    hook = cfg.get("default_hooks", {}).get("visualization")
    if hook is None:
        raise UsageError("--show and --show-dir need default_hooks.visualization in the config")
    hook.update(draw=True, interval=1, show=args.show, wait_time=args.wait_time)
    if args.show_dir and is_segmentor:
        cfg.visualizer.save_dir = args.show_dir
    elif args.show_dir:
        hook.test_out_dir = os.path.abspath(args.show_dir)


def _augment_at_test_time(cfg: Config) -> None:
    if "tta_model" not in cfg or "tta_pipeline" not in cfg:
        raise UsageError("--tta needs tta_model and tta_pipeline in the config")
    cfg.model = {**cfg.tta_model, "module": cfg.model}
    cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
