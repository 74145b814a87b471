import numpy as np
import pytest
from PIL import Image

from tests.finetune.folders import mask_folder, save, stripes, write_image
from vitswin_mm.finetune.dataset import read_dataset
from vitswin_mm.finetune.files import InputError


def coded(*codes, dtype=np.uint8):
    return np.array(codes, dtype)[stripes(len(codes))]


def blurred(mask):
    return Image.fromarray(mask[::2, ::2]).resize(mask.shape[::-1], Image.BILINEAR)


def with_palette(indices, palette=(0, 0, 0, 200, 0, 0, 0, 90, 0)):
    mask = Image.fromarray(indices)
    mask.putpalette([*palette, *[255] * (768 - len(palette))])
    return mask


@pytest.mark.parametrize(
    ("mask", "labels"),
    [
        (coded(0, 1, 2), (0, 1, 2)),
        (coded(0, 255), (0, 1)),
        (coded(0, 1, dtype=bool), (0, 1)),
        (coded(0, 128, 255), (0, 1, 2)),
        (coded(0, 1, 255), (0, 1, 255)),
        # Lines and outlines of one pixel are no blur.
        (coded(*[0, 85, 0, 170, 0, 255, 0, 0] * 5), [0, 1, 0, 2, 0, 3, 0, 0] * 5),
        (coded(*[0, 0, 0, 128, 255, 255, 255, 128] * 5), [0, 0, 0, 1, 2, 2, 2, 1] * 5),
        (coded(7, 3, 255, 40), (1, 0, 255, 2)),
        (coded(0, 1000, 300, dtype=np.uint16), (0, 2, 1)),
        (with_palette(coded(0, 2, 255, 1)), (0, 2, 255, 1)),
        (with_palette(coded(0, 20, 255)), (0, 1, 255)),
        (coded([0] * 3, [255] * 3), (0, 1)),
        (coded([0, 0, 0, 255], [255, 0, 0, 255], [0, 255, 0, 255]), (0, 2, 1)),
    ],
)
def test_values_become_class_indices(tmp_path, mask, labels):
    dataset = read_dataset(mask_folder(tmp_path, mask))
    assert dataset.task == "segmentation"
    assert len(dataset.classes) == len(set(labels) - {255})
    dataset.write(tmp_path / "out")
    written = Image.open(tmp_path / "out/masks/images/val/a.jpg.png")
    assert np.array_equal(written, coded(*labels))


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{}/images/é 1.JPG", "{}/masks/é 1.PNG"),
        ("img_dir/{}/a.png", "ann_dir/{}/a.png"),
        ("images/{}/a.png", "masks/{}/a.gif"),
        ("face_masks/{}_images/a.tif", "face_masks/{}_labels/a_mask.png"),
    ],
)
def test_layouts(tmp_path, images, masks):
    for split in ("train", "val"):
        write_image(tmp_path / images.format(split))
        save(tmp_path / masks.format(split), stripes(2))
    pairs = [(s.split, str(s.image), str(s.annotation)) for s in read_dataset(tmp_path).samples]
    assert pairs == [(s, images.format(s), masks.format(s)) for s in ("train", "val")]


def test_class_names(tmp_path):
    mask_folder(tmp_path, coded(0, 2))
    assert read_dataset(tmp_path).classes == ["background", "class 2"]
    (tmp_path / "classes.txt").write_text("sky\nsea\nforêt\n", "utf-8")
    assert read_dataset(tmp_path).classes == ["sky", "forêt"]
    assert read_dataset(tmp_path, names=["no", "yes"]).classes == ["no", "yes"]
    with pytest.raises(InputError, match="1 class names were given.*2 classes"):
        read_dataset(tmp_path, names=["yes"])


@pytest.mark.parametrize(
    ("train", "val", "message"),
    [
        (coded(0, 1), coded(0, 255), r"train/a\.png marks objects with 1 and .*val/a\.png with"),
        (coded(0, 255), coded(0, 3, 90, 253, 254, 255), r"val/a\.png has 6 .* blurred"),
        (coded(0, 1, 2), coded(0, 128, 255), r"with 1 and .*val/a\.png with 128"),
        (coded(0, 255), blurred(coded(0, 255, 0)), r"val/a\.png has 4 .* blurred"),
        (coded(0), coded(0), "only one class"),
        (coded(0, 1), coded(0, 2), r"val/a\.png has the class 'class 2'"),
        (coded(0, 1), coded(0, 1)[:20], r"a\.jpg is 40x30, but masks/val/a\.png is for 40x20"),
        (
            with_palette(stripes(2)),
            with_palette(stripes(2), (0, 0, 0, 9, 9, 99)),
            "palette index 1",
        ),
        (with_palette(stripes(2)), coded([0, 0, 0], [200, 0, 0]), r"val/a\.png holds colours"),
    ],
)
def test_a_fault_is_named(tmp_path, train, val, message):
    with pytest.raises(InputError, match=message):
        read_dataset(mask_folder(tmp_path, train, val))


def test_unusable_mask_files_are_named(tmp_path):
    mask = mask_folder(tmp_path, stripes(2)) / "masks" / "val" / "a.png"
    mask.write_bytes(mask.read_bytes()[:50])
    with pytest.raises(InputError, match=r"a\.png is not a readable mask"):
        read_dataset(tmp_path)
    Image.fromarray(stripes(2)).save(mask, "JPEG")
    with pytest.raises(InputError, match=r"a\.png: JPEG changes"):
        read_dataset(tmp_path)
    mask.rename(mask.with_stem("b"))
    with pytest.raises(InputError, match=r"b\.png: its image b\.png is missing"):
        read_dataset(tmp_path)


def test_white_is_unlabelled_only_where_that_is_clear(tmp_path):
    mask_folder(tmp_path, coded(0, 1, 0, 255))
    assert "255 as unlabelled, which is 25.0%" in str(read_dataset(tmp_path))
    for name in "bcd":
        write_image(tmp_path / "images" / "train" / f"{name}.jpg")
        save(tmp_path / "masks" / "train" / f"{name}.png", coded(0, 255))
    with pytest.raises(InputError, match=r"b\.png with 255.*--classes"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, names=["no", "yes"]).mask_values == [0, 1]


def test_images_that_use_few_of_their_16_bits_are_refused(tmp_path):
    for image in (mask_folder(tmp_path, stripes(2)) / "images").rglob("a.jpg"):
        image.unlink()
        save(image.with_suffix(".png"), coded(0, 4095, dtype=np.uint16))
    with pytest.raises(InputError, match=r"a\.png and all other images are nearly black"):
        read_dataset(tmp_path)
