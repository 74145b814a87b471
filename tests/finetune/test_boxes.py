import json
import unicodedata

import pytest
from PIL import Image

from tests.finetune.folders import coco_folder, write_coco, write_image, write_voc
from vitswin_mm.finetune.dataset import read_dataset
from vitswin_mm.finetune.files import InputError

CAT = (3, [1, 2, 20, 10])


def images_of(dataset, split):
    return [sample.image.as_posix() for sample in dataset.split(split)]


def written_boxes(dataset, folder, split):
    dataset.write(folder)
    coco = json.loads((folder / f"{split}.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    return [(names[a["category_id"]], a["bbox"], a["iscrowd"]) for a in coco["annotations"]]


def test_coco_with_gaps_unused_classes_and_empty_images(tmp_path):
    dataset = read_dataset(coco_folder(tmp_path, {17: "chien âgé", 0: "animals", 3: "cat"}))
    assert (dataset.task, dataset.classes) == ("detection", ["cat", "chien âgé"])
    assert images_of(dataset, "train") == ["images/a.jpg", "images/b.jpg"]
    assert "animals" in str(dataset)
    assert written_boxes(dataset, tmp_path / "out", "val") == [
        ("cat", [1, 2, 20, 10], 0),
        ("chien âgé", [10, 5, 20, 20], 0),
    ]


def test_classes_are_matched_by_name_across_files(tmp_path):
    coco_folder(tmp_path, {3: "cat", 17: "é b"})
    write_coco(tmp_path / "val.json", {"c.jpg": [CAT]}, {3: "e\u0301\xa0b "})
    assert written_boxes(read_dataset(tmp_path), tmp_path / "out", "val") == [("é b", CAT[1], 0)]


def test_boxes_are_clipped_and_empty_ones_dropped(tmp_path):
    boxes = [(3, [5, 5, 0, 0]), (3, [50, 5, 4, 4]), (3, ["-2", "20", "10", "20.5"])]
    write_coco(coco_folder(tmp_path) / "val.json", {"c.jpg": boxes})
    dataset = read_dataset(tmp_path)
    assert written_boxes(dataset, tmp_path / "out", "val") == [("cat", [0, 20, 8, 10], 0)]
    assert "2 boxes with no area" in str(dataset)


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}.JSON", "my images/{}"),
    ],
)
def test_namesakes_are_told_apart_by_their_split(tmp_path, annotations, images):
    for split in ("train", "valid", "test"):
        write_image(tmp_path / images.format(split) / "1.jpg")
        write_coco(tmp_path / annotations.format(split), {"1.jpg": [CAT]})
    dataset = read_dataset(tmp_path)
    assert images_of(dataset, "train") == [images.format("train") + "/1.jpg"]
    assert images_of(dataset, "val") == [images.format("valid") + "/1.jpg"]


@pytest.mark.parametrize("name", ["2.jpg", "val/2.jpg"])
def test_a_namesake_of_another_split_does_not_replace_a_missing_image(tmp_path, name):
    for image in ("train/1.jpg", "val/1.jpg", "test/2.jpg"):
        write_image(tmp_path / image)
    write_coco(tmp_path / "train.json", {"1.jpg": [CAT]})
    write_coco(tmp_path / "val.json", {"1.jpg": [CAT], name: [CAT]})
    with pytest.raises(InputError, match=r"2\.jpg is missing, and test/2\.jpg is of another"):
        read_dataset(tmp_path)


def test_validation_images_may_be_drawn_from_the_training_folder(tmp_path):
    for split, name in dict(train="1.jpg", val="2.jpg").items():
        write_image(tmp_path / "train2017" / name)
        write_coco(tmp_path / f"{split}.json", {name: [CAT]})
    assert images_of(read_dataset(tmp_path), "val") == ["train2017/2.jpg"]


def test_names_from_another_system(tmp_path):
    on_disk = unicodedata.normalize("NFD", "Été 1.JPG")
    write_image(coco_folder(tmp_path) / "images" / on_disk)
    (tmp_path / "images" / "._a.jpg").write_text("macOS's attributes")
    write_coco(tmp_path / "val.json", {"C:\\photos\\Été 1.jpg": [CAT]})
    assert images_of(read_dataset(tmp_path), "val") == [f"images/{on_disk}"]


def test_a_fifth_is_held_out_but_no_rare_class(tmp_path):
    boxes = {f"{index}.png": [(index, [1, 1, 5, 5])] for index in range(10)}
    boxes |= {f"{index}.png": [CAT] for index in range(10, 20)}
    for name in boxes:
        write_image(tmp_path / name)
    write_coco(tmp_path / "labels.json", boxes, {index: f"c{index}" for index in range(10)})
    dataset = read_dataset(tmp_path)
    assert [sample.labels for sample in dataset.split("val")] == [{"c3"}] * 4
    assert len(dataset.split("train")) == 16
    assert images_of(read_dataset(tmp_path), "val") == images_of(dataset, "val")


def test_voc_with_its_lists(tmp_path):
    for name in ("a", "b", "c", "d"):
        write_image(tmp_path / "JPEGImages" / f"{name}.JPG")
        write_image(tmp_path / "SegmentationClass" / f"{name}.png")
        objects = [("R&D", 1, 2, 21.5, 12, 0), (" ant ", 3, 3, 9, 9, 1)]
        write_voc(tmp_path / "Annotations" / f"{name}.xml", objects)
    (lists := tmp_path / "ImageSets" / "Main").mkdir(parents=True)
    (lists / "trainval.txt").write_text("a\nb\nc\n")
    (lists / "val.txt").write_bytes(b"\xef\xbb\xbfb\r\n\r\n")
    dataset = read_dataset(tmp_path)
    assert images_of(dataset, "train") == ["JPEGImages/a.JPG", "JPEGImages/c.JPG"]
    assert images_of(dataset, "val") == ["JPEGImages/b.JPG"]
    assert written_boxes(dataset, tmp_path / "out", "val") == [
        ("R&D", [1, 2, 20.5, 10], 0),
        ("ant", [3, 3, 6, 6], 1),
    ]
    assert "--task segmentation" in str(dataset) and "d.JPG" in str(dataset)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c["images"][0].update(file_name="gone.jpg"), r"val\.json.*gone\.jpg is missing"),
        (lambda c: c["images"][0].update(file_name="a.jpg"), r"a\.jpg is labelled twice"),
        (lambda c: c["images"][0].update(width=80), r"c\.jpg is 40x30, but val\.json is for 80x30"),
        (lambda c: c["annotations"][0].update(category_id=9), r"val\.json.*category_id 9"),
        (lambda c: c["annotations"][0].update(image_id=9), r"val\.json.*image_id 9"),
        (lambda c: c["annotations"][0].update(bbox=[5, 5, -2, 3]), r"val\.json.*negative"),
        (lambda c: c["annotations"][0].pop("bbox"), r"val\.json: 'bbox' is missing"),
        (lambda c: c.pop("categories"), r"val\.json: 'categories' is missing"),
        (lambda c: c["categories"][1].update(id=3), r"val\.json: the id 3 is used twice"),
        (lambda c: c["categories"][0].update(name="Cat"), r"val\.json has the class 'Cat'"),
        (lambda c: c["annotations"].clear(), "validate on"),
    ],
)
def test_a_fault_in_coco_is_named(tmp_path, edit, message):
    with pytest.raises(InputError, match=message):
        read_dataset(coco_folder(tmp_path, edit=edit))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("images/b.jpg", b"", r"b\.jpg is not a readable image"),
        ("images/b.jpg", b"<html>", r"b\.jpg is not a readable image"),
        ("val.json", b'{"images": [', r"val\.json is not valid JSON"),
        ("train_old.json", b'{"images": []}', r"both train\.json and train_old\.json"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, message):
    (coco_folder(tmp_path) / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_an_image_that_exif_turns_is_named(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 30)).save(coco_folder(tmp_path) / "images" / "a.jpg", exif=exif)
    with pytest.raises(InputError, match=r"a\.jpg is 30x40, after its EXIF rotation"):
        read_dataset(tmp_path)


def test_faults_in_voc_are_named(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_voc(tmp_path / "a.xml", [("cat", "1,5", 2, 9, 9, 0)])
    with pytest.raises(InputError, match=r"a\.xml: bndbox/xmin should be a number"):
        read_dataset(tmp_path)
    write_voc(tmp_path / "a.xml", [("cat", 0.1, 0.2, 0.5, 0.6, 0)])
    with pytest.raises(InputError, match="must be in pixels"):
        read_dataset(tmp_path)
    (tmp_path / "a.xml").write_text("<annotation>")
    with pytest.raises(InputError, match=r"a\.xml is not valid XML"):
        read_dataset(tmp_path)


def test_no_annotations(tmp_path):
    write_image(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="Expected COCO"):
        read_dataset(tmp_path)
    with pytest.raises(InputError, match="not a folder"):
        read_dataset(tmp_path / "a.jpg")
