"""What every annotation format is read into."""

import math
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .files import InputError, fold, read_lines, split_of


class Box(NamedTuple):
    label: str
    left: float
    top: float
    right: float
    bottom: float
    ignored: bool = False  # a crowd in COCO, a difficult object in VOC


@dataclass
class Sample:
    """One labelled image. Paths are relative to the dataset's root."""

    image: Path
    annotation: Path
    split: str | None
    size: tuple[int, int] = (0, 0)  # width and height; 0 until something states them
    boxes: list[Box] = field(default_factory=list)
    labels: set[str] = field(default_factory=set)


def class_name(name: object) -> str:
    """One spelling for names that differ only in their spaces, or in how accents are composed."""
    return "" if name is None else " ".join(unicodedata.normalize("NFC", str(name)).split())


def checked_box(box: Box, where: str) -> Box:
    corners = box[1:5]
    if not all(map(math.isfinite, corners)) or box.right < box.left or box.bottom < box.top:
        raise InputError(f"{where}: the box {corners} has a negative or undefined size")
    if not box.label:
        raise InputError(f"{where}: a box has no class name")
    return box


def splits_of(root: Path, annotations: list[Path], lists: list[Path]) -> dict[Path, str | None]:
    """The split of each file that labels one image: from VOC's `lists`, or else from its folder.

    Test images, and those that lists of training images leave out, are not returned.
    """
    by_name = {file.stem.lower(): file for file in lists}
    # Later lists win, so that val.txt takes its images out of trainval.txt.
    training = "train" if "train" in by_name else "trainval"
    listed = {
        fold(line): split
        for name, split in (("test", "test"), (training, "train"), ("val", "val"))
        if name in by_name
        for line in read_lines(root / by_name[name])
    }
    unlisted = "test" if training in by_name else None
    splits = {
        file: listed.get(fold(file.stem), unlisted or split_of(file.parent)) for file in annotations
    }
    return {file: split for file, split in splits.items() if split != "test"}
