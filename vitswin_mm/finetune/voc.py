"""Reading boxes from Pascal VOC's XML files."""

from pathlib import Path
from xml.etree import ElementTree

from .files import ImageIndex, InputError
from .samples import Box, Sample, checked_box, class_name


def find_voc(root: Path, files: list[Path]) -> dict[Path, ElementTree.Element]:
    found = {}
    for file in files:
        if file.suffix.lower() == ".xml":
            try:
                found[file] = ElementTree.parse(root / file).getroot()
            except (ElementTree.ParseError, ValueError) as error:
                raise InputError(f"{root / file} is not valid XML: {error}") from None
    return {file: element for file, element in found.items() if element.tag == "annotation"}


def read_voc(
    file: Path, annotation: ElementTree.Element, split: str | None, images: ImageIndex
) -> Sample:
    where = str(images.root / file)

    def number(element: ElementTree.Element, path: str, default: str | None = None) -> float:
        text = element.findtext(path) or default
        try:
            return float(text or "")
        except ValueError:
            raise InputError(f"{where}: {path} should be a number, and is {text!r}") from None

    # Renaming a dataset's files leaves the name inside them stale, so their own comes first.
    image = images.find([str(file), (annotation.findtext("filename") or "").strip()], file, split)
    width, height = (int(number(annotation, f"size/{side}", "0")) for side in ("width", "height"))
    sample = Sample(image, file, split, (width, height))
    for element in annotation.findall("object"):
        x0, y0, x1, y1 = (number(element, f"bndbox/{n}") for n in ("xmin", "ymin", "xmax", "ymax"))
        difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
        box = Box(class_name(element.findtext("name")), x0, y0, x1, y1, difficult)
        sample.boxes.append(checked_box(box, where))
    return sample
