"""Run a Python script with the backbones registered and the repairs active.

For scripts that import mmdet's or mmseg's models before they read a config, such as mmdet's
tools/test.py, which otherwise fail on mmcv-lite.
"""

import argparse
import runpy
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def run(args: argparse.Namespace) -> None:
    sys.argv = [str(args.script), *args.arguments]
    sys.path.insert(0, str(args.script.resolve().parent))
    runpy.run_path(str(args.script), run_name="__main__")
