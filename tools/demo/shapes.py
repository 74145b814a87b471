"""A generated dataset: discs, squares and triangles on noisy gradients."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("disc", "square", "triangle")
# Each class has a typical colour, so that a model learns something within its first minute.
COLOURS = np.array([(200, 90, 80), (90, 190, 100), (90, 110, 210)])
SIDE = 128


def outline(label: int, rng: np.random.Generator, cell: int) -> np.ndarray:
    """The corners of one shape, inside one of the image's four quarters."""
    quarter = SIDE // 2
    radius = rng.uniform(0.22, 0.46) * quarter
    centre = quarter * np.array(divmod(cell, 2)) + rng.uniform(radius, quarter - radius, 2)
    angles = np.linspace(0, 2 * np.pi, (32, 4, 3)[label], endpoint=False) + rng.uniform(0, np.pi)
    return centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, Image.Image, list[dict]]:
    """An image, its label map (0 is the background), and its objects in COCO's terms."""
    corners = Image.fromarray(rng.integers(20, 130, (2, 2, 3), dtype=np.uint8))
    image = corners.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    label_map = Image.new("L", image.size)
    objects = []
    for cell in rng.permutation(4)[: rng.integers(2, 5)]:
        label = int(rng.integers(len(CLASSES)))
        points = outline(label, rng, cell)
        polygon = points.ravel().tolist()
        colour = COLOURS[label] + rng.integers(-45, 46, 3)
        ImageDraw.Draw(image).polygon(polygon, fill=tuple(colour.tolist()))
        ImageDraw.Draw(label_map).polygon(polygon, fill=label + 1)
        box = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
        objects.append(
            dict(category_id=label + 1, bbox=box, area=box[2] * box[3], segmentation=[polygon])
        )
    noisy = np.asarray(image) + rng.normal(0, 8, (SIDE, SIDE, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), label_map, objects


def write_dataset(root: Path, train: int, val: int) -> None:
    """Write images/SPLIT/, label maps in masks/SPLIT/, and COCO annotations in SPLIT.json."""
    rng = np.random.default_rng(0)
    categories = [dict(id=index, name=name) for index, name in enumerate(CLASSES, start=1)]
    for split, count in dict(train=train, val=val).items():
        images: list[dict] = []
        annotations: list[dict] = []
        for index in range(count):
            image, label_map, objects = draw_scene(rng)
            name = f"{index:04}.png"
            for folder, picture in dict(images=image, masks=label_map).items():
                (root / folder / split).mkdir(parents=True, exist_ok=True)
                picture.save(root / folder / split / name, compress_level=1)
            images.append(dict(id=index, file_name=name, width=SIDE, height=SIDE))
            for found in objects:
                annotations.append(dict(found, id=len(annotations) + 1, image_id=index, iscrowd=0))
        coco = dict(info={}, images=images, annotations=annotations, categories=categories)
        (root / f"{split}.json").write_text(json.dumps(coco))
