"""Small datasets in each layout."""

import json
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 40, 30


def save(file, picture):
    file.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file)


def write_image(file, mode="RGB", size=(WIDTH, HEIGHT)):
    pixels = np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    save(file, Image.fromarray(pixels).convert(mode))


def write_coco(file, boxes, categories=None, edit=None):
    """`boxes` maps each file name to its (category id, [x, y, width, height]) pairs."""
    categories = categories or {3: "cat", 17: "dog"}
    coco = dict(
        images=[dict(id=i, file_name=n, width=WIDTH, height=HEIGHT) for i, n in enumerate(boxes)],
        annotations=[
            dict(id=0, image_id=index, category_id=category, bbox=box)
            for index, each in enumerate(boxes.values())
            for category, box in each
        ],
        categories=[dict(id=key, name=name) for key, name in categories.items()],
    )
    if edit:
        edit(coco)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(coco, ensure_ascii=False), "utf-8")


def coco_folder(root, categories=None, edit=None):
    """Two training images and one to validate on. `edit` changes the validation file."""
    pair = [(3, [1, 2, 20, 10]), (17, [10, 5, 20, 20])]
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        write_image(root / "images" / name)
    write_coco(root / "train.json", {"a.jpg": pair, "b.jpg": []}, categories)
    write_coco(root / "val.json", {"c.jpg": pair}, categories, edit)
    return root


def write_voc(file, objects, filename="stale.jpg"):
    """`objects` holds (name, xmin, ymin, xmax, ymax, difficult)."""
    entries = "".join(
        f"<object><name>{escape(name)}</name><difficult>{difficult}</difficult><bndbox>"
        f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, x0, y0, x1, y1, difficult in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(
        f"<annotation><filename>{filename}</filename>{size}{entries}</annotation>", "utf-8"
    )


def stripes(count):
    """Class indices in vertical bands."""
    return np.tile(np.arange(WIDTH) * count // WIDTH, (HEIGHT, 1)).astype(np.uint8)


def mask_folder(root, train, val=None):
    for split, mask in dict(train=train, val=train if val is None else val).items():
        write_image(root / "images" / split / "a.jpg")
        save(root / "masks" / split / "a.png", mask)
    return root
