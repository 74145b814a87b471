"""Time our backbones beside their peers.

A case is MODEL[:SIZE[:BATCH[:MODE[:PRECISION]]]], as in swin-t:800x1333:2:train:bf16.

  MODEL      swin-t, swin-b, swin-l, vit-b, dinov2-l, vitdet-b; or mask-rcnn and upernet, which
             time whole training steps of our config and the stock one
  SIZE       HEIGHTxWIDTH, or 'changing' for the sizes of multi-scale training
  MODE       train (forward and backward) or infer
  PRECISION  bf16 or fp16 under autocast, or fp32

Each peer's outputs are compared with ours before it is timed. The peers come with the extras:
pip install ".[all,test]"
"""

import argparse
import sys
from fnmatch import fnmatchcase

import torch

from . import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: the whole suite")
    parser.add_argument(
        "--peers",
        nargs="+",
        default=["*"],
        metavar="[CASES/]NAME",
        help="patterns, as in mmdet 'timm*' 'swin-t:512*/torchvision+compile' (default: all)",
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--jobs", type=int, default=1, help="contestants that compile at once")
    parser.add_argument("--seconds", type=float, default=1.0, help="to time each one for")
    parser.add_argument("--timeout", type=float, default=900, help="seconds to allow for compiling")


def run(args: argparse.Namespace) -> None:
    from ..bench.cases import Case, default_cases
    from ..bench.contest import Results, format_table, peers_of, run_contest

    on_gpu = torch.device(args.device).type == "cuda"
    try:
        cases = [Case.parse(text) for text in args.cases or default_cases(on_gpu)]
    except ValueError as error:
        raise UsageError(str(error)) from None
    if args.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {args.jobs}")

    def matches(case: Case, name: str, pattern: str) -> bool:
        return fnmatchcase(f"{case}/{name}", pattern if "/" in pattern else f"*/{pattern}")

    def takes_part(case: Case, name: str) -> bool:
        return any(matches(case, name, pattern) for pattern in args.peers)

    entrants = [(case, name) for case in cases for name in peers_of(case.model)]
    for pattern in args.peers:
        if not any(matches(*entrant, pattern) for entrant in entrants):
            known = ", ".join(dict.fromkeys(name for _, name in entrants))
            raise UsageError(f"--peers {pattern} matches none of these cases' peers: {known}")

    results: Results = {case: {} for case in cases}
    contest = run_contest(cases, takes_part, args.device, args.jobs, args.seconds, args.timeout)
    for case, name, result in contest:
        results[case][name] = result
        print(f"{case} {name}: {result}", file=sys.stderr)
    threads = f"{torch.get_num_threads()} CPU threads"
    hardware = torch.cuda.get_device_name(args.device) if on_gpu else threads
    print(f"{hardware}, torch {torch.__version__}\n\n{format_table(results)}")
