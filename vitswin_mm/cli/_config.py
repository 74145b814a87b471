"""Finding and reading the config that a subcommand is given."""

import argparse
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from mmengine.config import Config, DictAction
from mmengine.device import get_device
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from ..engine.swap import swap_backbones
from . import UsageError

PACKAGE = Path(__file__).parents[1]


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config",
        help="a config file; configs/... for one of ours, mmdet::... or mmseg::... for a stock one",
    )
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        default={},
        metavar="KEY=VALUE",
        help='override settings, as in train_cfg.max_epochs=3 or key="[a,b]"',
    )
    parser.add_argument(
        "--stock-backbone",
        action="store_true",
        help="keep mmdet's or mmseg's backbone where the config names it, rather than swap ours in",
    )


def add_runner_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", help="for logs and checkpoints (default: work_dirs/CONFIG)")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)


def package_folder(name: str) -> Path:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise UsageError(f'{name} is not installed. In a clone, run: pip install ".[all]"')
    return Path(spec.origin).parent


def find_config(name: str) -> Path:
    package, separator, relative = name.partition("::")
    if separator:
        candidates = [package_folder(package) / ".mim" / "configs" / relative]
    else:
        candidates = [Path(name).expanduser(), PACKAGE / name]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise UsageError(f"no config file at {' or '.join(map(str, candidates))}")


def load_config(args: argparse.Namespace) -> Config:
    package_folder("mmcv")
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")  # mmengine's use of it
    cfg = Config.fromfile(find_config(args.config))
    cfg.merge_from_dict(args.cfg_options)
    if "model" not in cfg:
        raise UsageError(f"{args.config} defines no model")
    if not args.stock_backbone:
        for stock, ours in swap_backbones(cfg):
            print(f"Using {ours} in place of {stock} (--stock-backbone keeps it)")
    return cfg


def work_dir_of(cfg: Config, args: argparse.Namespace) -> str:
    return args.work_dir or cfg.get("work_dir") or f"work_dirs/{Path(cfg.filename).stem}"


def build_runner(cfg: Config, args: argparse.Namespace) -> Runner:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    cfg.launcher = args.launcher
    if args.launcher == "pytorch" and get_device() == "cpu":
        # Left to itself, mmengine would give each rank a GPU.
        torch.distributed.init_process_group("gloo")
        unused = cfg.get("find_unused_parameters", False)
        cfg.setdefault("model_wrapper_cfg", dict(device_ids=None, find_unused_parameters=unused))
    cfg.work_dir = work_dir_of(cfg, args)
    return RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
