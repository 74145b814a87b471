"""Reading label maps however they are saved, and writing them as class indices for mmseg."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from .files import ImageIndex, InputError, words
from .samples import Sample

IGNORE = 255
_COLOUR = 1 << 24  # set in the value of a pixel that is not grey
_IDS, _SHADES = range(1, 16), range(64, 256)  # class ids, and greys meant to be looked at
_MASK_FOLDERS = {"mask", "label", "annotation", "ann", "gt", "segmentationclass"}
_IMAGE_FOLDERS = {"image", "img", "jpegimage"}


def is_mask(image: Path) -> bool:
    """The innermost folder that says either decides, as in face_masks/images or masks/train."""
    for word in reversed(words(image.parent)):
        if forms := {word, word.removesuffix("s")} & (_MASK_FOLDERS | _IMAGE_FOLDERS):
            return forms <= _MASK_FOLDERS
    return False


def read_values(file: Path) -> tuple[np.ndarray, list[int] | None]:
    """(H, W) palette indices, grey levels or packed colours, and the palette if there is one."""
    try:
        with Image.open(file) as mask:
            if mask.format == "JPEG":
                raise InputError(f"{file}: JPEG changes a mask's values; save the masks as PNG")
            if mask.mode == "P" or mask.mode.startswith("I"):
                return np.asarray(mask), mask.getpalette()
            if mask.mode in ("1", "L", "LA"):
                return np.asarray(mask.convert("L")), None
            red, green, blue = np.moveaxis(np.asarray(mask.convert("RGB"), np.int32), -1, 0)
    except OSError as error:
        raise InputError(f"{file} is not a readable mask: {error}") from None
    is_grey = (red == green) & (green == blue)
    return np.where(is_grey, red, _COLOUR | red << 16 | green << 8 | blue), None


def read_masks(
    splits: dict[Path, str | None], images: ImageIndex, names: list[str] | None
) -> tuple[list[Sample], dict[int, str], float]:
    """The samples, each class's value and name in order, and the share of unlabelled pixels."""
    samples, contents = [], {}
    areas, on_slopes = Counter[int](), Counter[int]()
    colours: dict[int, tuple[list[int], Path]] = {}
    for file, split in splits.items():
        bare = re.sub(r"[-_ ](mask|label|gt|seg\w*)$", "", file.stem, flags=re.IGNORECASE)
        image = images.find([str(file), str(file.with_stem(bare or file.stem))], file, split)
        path = images.root / file
        pixels, palette = read_values(path)
        counts = _count(pixels)
        contents[path] = set(counts)
        areas.update(counts)
        if not palette:
            on_slopes.update(_count(_between_neighbours(pixels)))
        samples.append(Sample(image, file, split, (pixels.shape[1], pixels.shape[0])))
        for value in contents[path] if palette else ():
            colour = (palette or [])[3 * value : 3 * value + 3]
            if colours.setdefault(value, (colour, path))[0] != colour:
                raise InputError(
                    f"{path} and {colours[value][1]} give palette index {value} different colours: "
                    "save the masks with one palette, or as RGB"
                )
    if not colours:
        _refuse_blur(contents, {value for value in areas if 2 * on_slopes[value] > areas[value]})
        _refuse_two_codings(contents, has_names=names is not None)
    values = _class_values(contents, has_palette=bool(colours))
    classes = _name_classes(values, names, images.root)
    for sample, present in zip(samples, contents.values(), strict=True):
        sample.labels = {classes[value] for value in present if value in classes}
    return samples, classes, 0 if IGNORE in classes else areas[IGNORE] / areas.total()


def write_mask(source: Path, target: Path, values: list[int]) -> None:
    """Each of `values`, which are sorted, becomes its index, and any other is ignored."""
    pixels, _ = read_values(source)
    indices = np.searchsorted(values, pixels).clip(max=len(values) - 1)
    labels = np.where(np.take(values, indices) == pixels, indices, IGNORE).astype(np.uint8)
    target.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(labels).save(target, compress_level=1)


def _count(pixels: np.ndarray) -> dict[int, int]:
    values, counts = np.unique(pixels, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _between_neighbours(pixels: np.ndarray) -> np.ndarray:
    """The values of the pixels that lie on a slope, down or across."""
    pixels = pixels.astype(np.int32)
    down, across = (np.sign(np.diff(pixels, axis=axis)) for axis in (0, 1))
    on_slope = np.zeros(pixels.shape, bool)
    on_slope[1:-1] |= down[1:] * down[:-1] > 0
    on_slope[:, 1:-1] |= across[:, 1:] * across[:, :-1] > 0
    return pixels[on_slope]


def _refuse_blur(contents: dict[Path, set[int]], mostly_on_slopes: set[int]) -> None:
    """One value on slopes may be an outline. Several come from resizing, and 254 from JPEG."""
    values = set().union(*contents.values())
    if len(mostly_on_slopes - set(_IDS)) > 1 or {253, 254, 255} <= values or len(values) > IGNORE:
        richest = max(contents, key=lambda file: len(contents[file]))
        raise InputError(
            f"{richest} has {len(contents[richest])} different values and all masks {len(values)}, "
            "so their edges seem blurred: save one value for each class"
        )


def _refuse_two_codings(contents: dict[Path, set[int]], has_names: bool) -> None:
    """Some masks of ids, and others of shades. Those with both suggest that 255 is unlabelled."""
    ids, shades = (
        {file: min(found) for file, held in contents.items() if (found := held.intersection(kind))}
        for kind in (_IDS, _SHADES)
    )
    both = ids.keys() & shades.keys()
    only_shades = [file for file in shades if file not in ids]
    has_gap = set().union(*contents.values()) <= {0, *_IDS, *_SHADES}
    if ids and has_gap and len(only_shades) > len(both) and not (both and has_names):
        one, other = next(iter(ids)), only_shades[0]
        raise InputError(
            f"{one} marks objects with {ids[one]} and {other} with {shades[other]}: use one coding "
            "for all masks" + ", or give --classes if 255 means unlabelled" * bool(both)
        )


def _class_values(contents: dict[Path, set[int]], has_palette: bool) -> list[int]:
    values = set().union(*contents.values())
    if has_palette and max(values) >= _COLOUR:
        coloured = max(contents, key=lambda file: max(contents[file]))
        raise InputError(f"{coloured} holds colours, and other masks palette indices")
    # Among class ids 255 means unlabelled. In a mask made to be looked at, it is white.
    if (has_palette and len(values) > 2) or values.intersection(_IDS):
        values.discard(IGNORE)
    if not 2 <= len(values) <= IGNORE:
        count = "only one class" if len(values) < 2 else f"more than {IGNORE} classes"
        raise InputError(f"{next(iter(contents))} and the other masks hold {count}")
    return sorted(values)


def _name_classes(values: list[int], names: list[str] | None, root: Path) -> dict[int, str]:
    if names is None:
        return {value: _default_name(value) for value in values}
    if len(set(names)) < len(names):
        raise InputError(f"the class names {names} repeat one")
    if len(names) == len(values):
        return dict(zip(values, names, strict=True))
    if values[-1] < len(names):
        return {value: names[value] for value in values}
    raise InputError(
        f"{len(names)} class names were given, and the masks in {root} hold "
        f"{len(values)} classes: {', '.join(map(_default_name, values))}"
    )


def _default_name(value: int) -> str:
    if value >= _COLOUR:
        return f"#{value - _COLOUR:06x}"
    return f"class {value}" if value else "background"
