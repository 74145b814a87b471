"""The ``vitswin-mm`` command.

Each module here whose name has no leading underscore is a subcommand. Its docstring is the help,
``add_arguments(parser)`` declares its options and ``run(args)`` does the work. All are imported to
build the parser, so they import mmdet, mmseg and other optional packages inside ``run``.
"""

import argparse
import importlib
import pkgutil
from collections.abc import Sequence

from vitswin_mm import __version__

from ..finetune.files import InputError


class UsageError(Exception):
    """A mistake in the user's input, shown as one message without a traceback."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vitswin-mm", description="Fast ViT and Swin backbones for mmdet and mmseg."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        if module.name.startswith("_"):
            continue
        command = importlib.import_module(f"{__name__}.{module.name}")
        description = command.__doc__ or ""
        subparser = subparsers.add_parser(
            module.name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    try:
        args.run(args)
    except (UsageError, InputError, FileNotFoundError, FileExistsError, IsADirectoryError) as error:
        raise SystemExit(f"vitswin-mm {args.command}: {error}") from None
