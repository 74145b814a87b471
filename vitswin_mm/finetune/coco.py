"""Reading boxes from COCO's JSON files, and writing them for mmdet."""

import json
from pathlib import Path
from typing import Any

from .files import ImageIndex, InputError, split_of, words
from .samples import Box, Sample, checked_box, class_name


def find_coco(root: Path, files: list[Path]) -> dict[Path, Any]:
    """The content of the training file, and of the validation file if there is one."""
    files = [file for file in files if file.suffix.lower() == ".json" and split_of(file) != "test"]
    found = {}
    # COCO itself keeps captions and keypoints beside its instances.
    for file in [file for file in files if "instances" in words(file)] or files:
        try:
            content = json.loads((root / file).read_bytes())
        except ValueError as error:
            raise InputError(f"{root / file} is not valid JSON: {error}") from None
        if isinstance(content, dict) and content.keys() & {"images", "annotations"}:
            found[file] = content
    if any(split_of(file) == "train" for file in found):
        found = {file: content for file, content in found.items() if split_of(file)}
    for is_val in (False, True):
        rivals = [file for file in found if (split_of(file) == "val") == is_val]
        if len(rivals) > 1:
            raise InputError(
                f"{root} has both {rivals[0]} and {rivals[1]}: put 'train' in the name of one file "
                "and 'val' in at most one other"
            )
    return found


def read_coco(file: Path, content: Any, images: ImageIndex) -> tuple[list[Sample], list[str]]:
    """The samples, and the class names in the order of their ids."""
    where, split = images.root / file, split_of(file)
    entry: Any = "the file"
    try:
        categories, pictures, annotations = (
            content[key] for key in ("categories", "images", "annotations")
        )
        names: dict[str, str] = {}
        for entry in categories:
            _add(names, entry, class_name(entry["name"]))
        samples: dict[str, Sample] = {}
        for entry in pictures:
            size = int(entry.get("width") or 0), int(entry.get("height") or 0)
            image = images.find([entry["file_name"]], file, split)
            _add(samples, entry, Sample(image, file, split, size))
        for entry in annotations:
            for key, known in (("image_id", samples), ("category_id", names)):
                if _id(entry[key]) not in known:
                    raise ValueError(f"no entry has the {key} {entry[key]!r}")
            x, y, width, height = map(float, entry["bbox"])
            ignored = bool(int(entry.get("iscrowd") or entry.get("ignore") or 0))
            box = Box(names[_id(entry["category_id"])], x, y, x + width, y + height, ignored)
            box = checked_box(box, f"{where}, annotation {entry.get('id')}")
            samples[_id(entry["image_id"])].boxes.append(box)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{where}: {cause}, in {str(entry)[:200]}") from None
    return list(samples.values()), [names[key] for key in sorted(names, key=lambda k: (len(k), k))]


def write_coco(file: Path, samples: list[Sample], classes: list[str]) -> None:
    ids = {name: index for index, name in enumerate(classes, 1)}
    images: list[dict] = []
    annotations: list[dict] = []
    for index, sample in enumerate(samples, 1):
        width, height = sample.size
        images.append(dict(id=index, file_name=sample.image.as_posix(), width=width, height=height))
        for box in sample.boxes:
            width_and_height = box.right - box.left, box.bottom - box.top
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=index,
                    category_id=ids[box.label],
                    bbox=[box.left, box.top, *width_and_height],
                    area=width_and_height[0] * width_and_height[1],
                    iscrowd=int(box.ignored),
                )
            )
    categories = [dict(id=index, name=name) for name, index in ids.items()]
    coco = dict(info={}, images=images, annotations=annotations, categories=categories)
    file.write_text(json.dumps(coco))


def _id(value: Any) -> str:
    """Exporters write one id as 7, "7" or 7.0."""
    return str(value).removesuffix(".0")


def _add(table: dict[str, Any], entry: Any, value: Any) -> None:
    if table.setdefault(_id(entry["id"]), value) != value:
        raise ValueError(f"the id {entry['id']!r} is used twice")
