"""A folder of labelled images: recognised, checked, split, and rewritten in one clean form."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from .coco import find_coco, read_coco, write_coco
from .files import (
    IMAGE_SUFFIXES,
    MASK_SUFFIXES,
    ImageIndex,
    InputError,
    list_files,
    read_image,
    read_lines,
)
from .masks import is_mask, read_masks, write_mask
from .samples import Sample, splits_of
from .voc import find_voc, read_voc

VALIDATION_SHARE = 0.2
NEARLY_BLACK = 16  # 12 bits in a file of 16 stay below this


@dataclass
class Dataset:
    root: Path
    task: str  # 'detection' or 'segmentation'
    samples: list[Sample]
    classes: list[str]
    mask_values: list[int] = field(default_factory=list)  # one for each class
    notes: list[str] = field(default_factory=list)  # what was left out or decided

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def __str__(self) -> str:
        counts = f"{len(self.split('train'))} training and {len(self.split('val'))} validation"
        classes = f"{len(self.classes)} classes: {', '.join(self.classes)}"
        return "\n".join([f"{self.task.capitalize()} on {counts} images, {classes}", *self.notes])

    def write(self, folder: Path) -> None:
        """The annotations that the config names. The images stay where they are."""
        folder.mkdir(parents=True)
        for name in ("train", "val"):
            samples = self.split(name)
            if self.task == "detection":
                write_coco(folder / f"{name}.json", samples, self.classes)
                continue
            # mmseg strips each line, and a name may start with a space.
            lines = [f"./{sample.image.as_posix()}\n" for sample in samples]
            (folder / f"{name}.txt").write_text("".join(lines), "utf-8")
            for sample in samples:
                target = folder / "masks" / f"{sample.image}.png"
                write_mask(self.root / sample.annotation, target, self.mask_values)


def read_dataset(root: Path, task: str | None = None, names: list[str] | None = None) -> Dataset:
    """Boxes if the folder has them and `task` allows, else masks, whose classes `names` names."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder: give the one that holds images and annotations")
    root = root.resolve()
    files = list_files(root)
    pictures = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    dataset = _read_boxes(root, files, pictures) if task != "segmentation" else None
    if dataset and names:
        raise InputError(f"--classes is for masks, and the boxes in {root} name their own classes")
    if dataset is None and task != "detection":
        dataset = _read_masks(root, files, pictures, names)
    if dataset is None:
        raise InputError(
            f"{root} holds no {task or 'known'} annotations. Expected COCO .json or Pascal VOC "
            ".xml files for detection, or images beside a folder named masks for segmentation"
        )
    _check_images(dataset)
    if dataset.task == "detection":
        _clean_boxes(dataset)
    _complete_splits(dataset)
    used = {path for sample in dataset.samples for path in (sample.image, sample.annotation)}
    unused = [file for file in pictures if file not in used]
    if dataset.task == "detection" and any(map(is_mask, unused)):
        dataset.notes.append("There are masks too: --task segmentation trains on those")
    if unused := [file for file in unused if not is_mask(file)]:
        dataset.notes.append(f"Left out {len(unused)} test or unlabelled images, as {unused[0]}")
    return dataset


def _read_boxes(root: Path, files: list[Path], pictures: list[Path]) -> Dataset | None:
    # Some people keep images beside their annotations, in a folder named as one of masks is.
    images = ImageIndex(root, pictures, last_resort=is_mask)
    if coco := find_coco(root, files):
        read = [read_coco(file, content, images) for file, content in coco.items()]
        samples = [sample for each, _ in read for sample in each]
        classes = list(dict.fromkeys(name for _, each in read for name in each))
    elif voc := find_voc(root, files):
        splits = splits_of(root, list(voc), [f for f in files if f.match("ImageSets/Main/*")])
        samples = [read_voc(file, voc[file], split, images) for file, split in splits.items()]
        classes = sorted({box.label for sample in samples for box in sample.boxes})
    else:
        return None
    return Dataset(root, "detection", samples, classes)


def _read_masks(
    root: Path, files: list[Path], pictures: list[Path], names: list[str] | None
) -> Dataset | None:
    lists = [file for file in files if file.match("ImageSets/Segmentation/*")]
    masks = [file for file in files if file.suffix.lower() in MASK_SUFFIXES and is_mask(file)]
    splits = splits_of(root, masks, lists)
    if not splits:
        return None
    if names is None and (root / "classes.txt").is_file():
        names = read_lines(root / "classes.txt")
    images = ImageIndex(root, [file for file in pictures if not is_mask(file)])
    samples, classes, unlabelled = read_masks(splits, images, names)
    notes = [f"Took 255 as unlabelled, which is {unlabelled:.1%} of the pixels"] * (unlabelled > 0)
    return Dataset(root, "segmentation", samples, list(classes.values()), list(classes), notes)


def _check_images(dataset: Dataset) -> None:
    root, seen = dataset.root, dict[Path, Sample]()
    for sample in dataset.samples:
        if (first := seen.setdefault(sample.image, sample)) is not sample:
            raise InputError(
                f"{root / sample.image} is labelled twice, in {first.annotation} and "
                f"{sample.annotation}"
            )
    with ThreadPoolExecutor() as pool:
        shapes, peaks = zip(*pool.map(_shape_and_peak, (root / i for i in seen)), strict=True)
    if max(peaks) < NEARLY_BLACK:
        raise InputError(
            f"{root / dataset.samples[0].image} and all other images are nearly black. Only the "
            "high byte of a 16-bit image is read, so scale their values to the full range"
        )
    for sample, (height, width, _) in zip(dataset.samples, shapes, strict=True):
        if all(sample.size) and sample.size != (width, height):
            turned = ", after its EXIF rotation if it has one" * (sample.size == (height, width))
            raise InputError(
                f"{root / sample.image} is {width}x{height}{turned}, but {sample.annotation} is "
                f"for {sample.size[0]}x{sample.size[1]}"
            )
        sample.size = width, height


def _shape_and_peak(file: Path) -> tuple[tuple[int, ...], int]:
    image = read_image(file)
    return image.shape, int(image.max())


def _clean_boxes(dataset: Dataset) -> None:
    """Clip boxes to their images, and drop those with no area and the classes with no box."""
    dropped = []
    for sample in dataset.samples:
        width, height = sample.size
        clipped = [
            box._replace(
                left=max(box.left, 0),
                top=max(box.top, 0),
                right=min(box.right, width),
                bottom=min(box.bottom, height),
            )
            for box in sample.boxes
        ]
        sample.boxes = [
            box for box in clipped if min(box.right - box.left, box.bottom - box.top) >= 1
        ]
        sample.labels = {box.label for box in sample.boxes}
        dropped += [sample.image] * (len(clipped) - len(sample.boxes))
    used = {label for sample in dataset.samples for label in sample.labels}
    if not used:
        raise InputError(f"{dataset.root} has no box of at least 1x1; boxes must be in pixels")
    if dropped:
        dataset.notes.append(f"Left out {len(dropped)} boxes with no area, as in {dropped[0]}")
    if empty := [name for name in dataset.classes if name not in used]:
        dataset.notes.append(f"Left out the classes with no box: {', '.join(empty)}")
    dataset.classes = [name for name in dataset.classes if name in used]


def _complete_splits(dataset: Dataset) -> None:
    """Without both splits, hold images out: always the same, and never a class's last one."""
    has_both = 0 < len(dataset.split("val")) < len(dataset.samples)
    for sample in dataset.samples:
        sample.split = "val" if has_both and sample.split == "val" else "train"
    remaining = Counter(label for sample in dataset.split("train") for label in sample.labels)
    if not has_both:
        shuffled = sorted(dataset.samples, key=lambda sample: sample.image)
        random.Random(0).shuffle(shuffled)
        # Scores need an object, so the first choice is an image that has one.
        shuffled.insert(0, shuffled.pop(next(i for i, s in enumerate(shuffled) if s.labels)))
        wanted = max(1, round(VALIDATION_SHARE * len(shuffled)))
        for sample in shuffled:
            if wanted and all(remaining[label] > 1 for label in sample.labels):
                sample.split = "val"
                remaining.subtract(sample.labels)
                wanted -= 1
        dataset.notes.append("No validation split was found, so a fifth of the images is held out")
    for sample in dataset.split("val"):
        if unseen := [label for label in sample.labels if not remaining[label]]:
            where = dataset.root / sample.annotation
            raise InputError(f"{where} has the class {unseen[0]!r}, which no training image has")
    if not any(sample.labels for sample in dataset.split("val")):
        raise InputError(f"{dataset.root} has too few labelled images: none is left to validate on")
