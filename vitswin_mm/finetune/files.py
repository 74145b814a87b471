"""Finding a dataset's files, and telling from their paths what they are for."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath

import numpy as np

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
MASK_SUFFIXES = (*IMAGE_SUFFIXES, ".gif")
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Earlier results, what macOS adds to archives, and VOC's pictures of instances.
_SKIPPED_FOLDERS = ("work_dirs", "__MACOSX", "SegmentationObject")


class InputError(ValueError):
    """The data or the weights cannot be used. The message names the file and the cause."""


def list_files(root: Path) -> list[Path]:
    """All files below `root`, relative to it, except hidden ones."""
    files = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_skipped(Path(folder, name))]
        files += [Path(folder, name).relative_to(root) for name in names if name[0] != "."]
    return sorted(files)


def _is_skipped(folder: Path) -> bool:
    is_earlier_run = (folder / "recipe.py").exists() and (folder / "config.py").exists()
    return folder.name[0] == "." or folder.name in _SKIPPED_FOLDERS or is_earlier_run


def words(path: Path) -> list[str]:
    return re.findall("[a-z]+", str(path).lower())


def split_of(path: Path) -> str | None:
    """'train', 'val' or 'test' if the path says so, as in images/val or instances_train2017."""
    return next((_SPLITS[word] for word in reversed(words(path)) if word in _SPLITS), None)


def fold(name: str) -> str:
    """File systems disagree on case and on how they compose accents."""
    return unicodedata.normalize("NFC", name).casefold()


def read_lines(file: Path) -> list[str]:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text: {error}") from None
    return [line.strip() for line in lines if line.strip()]


def read_image(file: Path) -> np.ndarray:
    """(H, W, 3) RGB, decoded as the training pipeline decodes it."""
    import cv2

    content = np.fromfile(file, np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_COLOR) if content.size else None
    if image is None:
        raise InputError(
            f"{file} is not a readable image: it is empty, truncated or damaged, or its pixels "
            "are not integers of 8 or 16 bits"
        )
    return image[..., ::-1]


class ImageIndex:
    """Finds the image that an annotation means, wherever below the root it is kept."""

    def __init__(
        self,
        root: Path,
        images: Iterable[Path],
        last_resort: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self.last_resort = last_resort
        self.root = root
        self.by_stem = defaultdict(list)
        for image in images:
            self.by_stem[fold(image.stem)].append(image)
        # Where splits reuse each other's names, a name alone does not identify an image.
        self.reuses_names = any(
            len({split_of(image.parent) for image in namesakes} - {None}) > 1
            for namesakes in self.by_stem.values()
            if len(namesakes) > 1
        )

    def find(self, names: Iterable[str], annotation: Path, split: str | None) -> Path:
        """The first of `names` that exists. Folders, then the extension, decide among namesakes."""
        wanted = [PureWindowsPath(name) for name in names]  # It reads either kind of slash.
        name = next((name for name in wanted if fold(name.stem) in self.by_stem), None)
        if name is None:
            raise InputError(f"{self.root / annotation}: its image {wanted[0].name} is missing")

        def closeness(image: Path) -> tuple[int, ...]:
            return (
                not self.last_resort(image),
                _shared(image.parent.parts[::-1], name.parent.parts[::-1]),
                split_of(image.parent) == split,
                _shared(image.parts, annotation.parts),
                fold(image.suffix) == fold(name.suffix),
                image.name == name.name,
            )

        best, *others = sorted(self.by_stem[fold(name.stem)], key=closeness, reverse=True)
        if others and closeness(others[0]) == closeness(best):
            raise InputError(f"{self.root / annotation} could mean {best} or {others[0]}")
        found_in, named_split = split_of(best.parent), split_of(Path(name.parent))
        is_elsewhere = found_in not in (None, split, named_split)
        if is_elsewhere and (named_split or (split and self.reuses_names)):
            raise InputError(
                f"{self.root / annotation}: its image {name.name} is missing, and {best} is of "
                "another split"
            )
        return best


def _shared(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    """How many parts two paths have in common at their start."""
    return len(os.path.commonprefix([list(map(fold, one)), list(map(fold, other))]))
