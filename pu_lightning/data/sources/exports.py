"""Label files, by their format and the tool that wrote them. Each becomes a plain sheet."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from pu_lightning.data.sources import sheets
from pu_lightning.data.sources.labels import find_column, label_name
from pu_lightning.data.sources.sheets import NamesAnImage, Sheet
from pu_lightning.data.splits import split_named
from pu_lightning.errors import UserError, require

Record = dict[str, Any]

_TEXT, _WORKBOOKS, _JSON = (".csv", ".tsv"), (".xlsx", ".xlsm", ".xls", ".ods"), (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (*_TEXT, *_WORKBOOKS, *_JSON, ".xml", ".parquet")
_LABEL_STUDIO_OWN = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")


def read_sheets(name: str, content: bytes, names_an_image: NamesAnImage | None = None) -> list[Sheet]:
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _WORKBOOKS:
        found = sheets.read_workbook(name, content, names_an_image)
    elif suffix == ".parquet":
        found = [sheets.read_parquet(name, content)]
    elif suffix in _JSON:
        found = [Sheet.from_records(name, _json_records(name, content))]
    elif suffix == ".xml":
        found = [Sheet.from_records(name, _cvat_images(name, content))]
    else:
        found = [sheets.read_text(name, content, names_an_image)]
    for sheet in found:
        is_label_studio = all(find_column([title], sheet.columns) for title in ("annotation_id", "lead_time"))
        for title in list(sheet.columns):
            is_pandas_index = title.startswith("Unnamed: ")
            if is_pandas_index or (is_label_studio and find_column(_LABEL_STUDIO_OWN, [title])):
                del sheet.columns[title]
    return found


def read_cvat_list(name: str, content: bytes, synsets: bytes) -> Sheet:
    """CVAT's ImageNet export without images: lines of a file's name and class numbers, and a list of the classes."""
    try:
        classes, records = synsets.decode("utf-8-sig").splitlines(), []
        for line in filter(str.strip, content.decode("utf-8-sig").splitlines()):
            image = re.sub(r"(\s+\d+)*\s*$", "", line)
            numbers = line.removeprefix(image).split()
            records.append({"image": image.replace('"', ""), "label": [classes[int(number)] for number in numbers]})
    except (UnicodeDecodeError, IndexError) as error:
        raise UserError(f"{name} does not fit the synsets.txt beside it. Export both again.") from error
    return Sheet.from_records(name, records)


def _json_records(name: str, content: bytes) -> list[Record]:
    try:
        is_lines = not name.lower().endswith(".json")
        data = [json.loads(line) for line in content.splitlines() if line.strip()] if is_lines else json.loads(content)
    except ValueError as error:
        raise UserError(f"{name} is not valid JSON ({error}). Export it again.") from error
    try:
        return list(_records_in(data))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{name} has a shape that is not known here. Export it as CSV, with columns for the image and its label."
        ) from error


def _records_in(data: Any) -> Iterator[Record]:
    if isinstance(data, list):
        for record in data:
            is_task = isinstance(record.get("data"), dict)
            yield from _label_studio_task(record) if is_task else [record]
    elif isinstance(data.get("labels"), dict):  # FiftyOne's classification data set.
        for image, label in data["labels"].items():
            yield {"image": image, "label": _fiftyone_label(label, data.get("classes"))}
    elif "samples" in data:  # FiftyOne's own format.
        yield from map(_fiftyone_sample, data["samples"])
    elif all(isinstance(label, str | int | None) for label in data.values()):
        yield from ({"image": image, "label": label} for image, label in data.items())
    else:
        raise ValueError


def _label_studio_task(task: Record) -> Iterator[Record]:
    """A record for each annotation. A model's predictions are no labels, and neither is a skipped task."""
    images = {key: value for key, value in task["data"].items() if isinstance(value, str) and "." in value}
    annotations = [each for each in task.get("annotations") or [] if not each.get("was_cancelled")]
    for annotation in annotations or [{}]:
        record = dict(images)
        for result in annotation.get("result", []):
            if "choices" in result.get("value", {}):
                record[result["from_name"]] = result["value"]["choices"]
            elif "taxonomy" in result.get("value", {}):
                record[result["from_name"]] = [path[-1] for path in result["value"]["taxonomy"]]
        yield record


def _fiftyone_label(label: Any, classes: list[str] | None) -> Any:
    if isinstance(label, list):
        return [_fiftyone_label(each, classes) for each in label]
    label = label.get("label") if isinstance(label, dict) else label
    name = label_name(label)
    return classes[int(name)] if classes and name and (name not in classes or isinstance(label, int)) else name


def _fiftyone_sample(sample: Record) -> Record:
    record = {"image": sample["filepath"], "split": next(filter(split_named, sample.get("tags") or []), None)}
    for field, value in sample.items():
        if isinstance(value, dict) and value.get("_cls") in ("Classification", "Classifications"):
            record[field] = _fiftyone_label(value.get("classifications", value), None)
    return record


def _cvat_images(name: str, content: bytes) -> list[Record]:
    """CVAT for images 1.1, in which a tag labels a whole image."""
    try:
        images = ElementTree.fromstring(content).findall("image")
    except ElementTree.ParseError as error:
        raise UserError(f"{name} is not valid XML ({error}). Export it again.") from error
    require(
        not images or any(image.find("tag") is not None for image in images),
        f"{name} has no tags, which label whole images. Boxes and outlines are not read. Tag the images in CVAT.",
    )
    return [
        {
            "image": image.get("name"),
            "label": sorted({tag.get("label", "") for tag in image.findall("tag")}),
            "split": split_named(image.get("subset", "")),
        }
        for image in images
    ]
