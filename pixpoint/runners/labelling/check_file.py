"""Parsing of check.csv, as a spreadsheet program saves it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pixpoint.datasets.survey.labels import find_class_index
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.formats.clouds import read_points
from pixpoint.formats.clouds.points import PointTable, normalise_field_name
from pixpoint.formats.text import is_number, parse_number
from pixpoint.scene import NO_LABEL, ClassSet
from pixpoint.store.keys import hash_values

UNANSWERED = -1
_OTHER = "other"  # the answer for a point of none of the classes


class StaleChecksError(Exception):
    """The check points are no random sample of the current survey. The message completes 'check.csv ...'."""


@dataclass(frozen=True)
class CheckFile:
    """The rows, sorted by `number`."""

    xyz: np.ndarray  # in the coordinates of the cloud's files
    answers: np.ndarray  # class indices, NO_LABEL for 'other', or UNANSWERED
    number: np.ndarray  # the position in the drawn order, from 1
    group: np.ndarray  # the stratum, from 0
    group_points: np.ndarray  # the size of the stratum when it was sampled
    survey_points: int | None

    @classmethod
    def read(cls, path: Path, classes: ClassSet, earlier_classes: ClassSet) -> "CheckFile":
        """Files of pixpoint 0.1 lack `number`, `survey_points` and `class_set`; they were for `earlier_classes`."""
        table = read_points(path)
        group, group_points, number, survey_points = (
            _read_counts(table, name) for name in ("group", "group_points", "number", "survey_points")
        )
        if group is None or group_points is None:
            raise InputError(f"{path}: keep its columns 'group' and 'group_points', or delete it to get new points.")
        class_keys = {*read_cells(table, "class_set")} - {""} or {get_class_set_key(earlier_classes)}
        if {key.lower() for key in class_keys} != {get_class_set_key(classes)}:
            raise StaleChecksError("was drawn for other classes")
        if number is None:
            number = np.arange(1, len(group) + 1)
        values, counts = np.unique(number, return_counts=True)
        if counts.max() > 1:
            raise InputError(f"{path}: {counts.max()} rows have the number {values[counts.argmax()]}. Keep only one.")
        answers = np.array([_parse_answer(cell, classes, path) for cell in read_cells(table, "class")], np.int64)
        if (answers == UNANSWERED).all():
            _require_no_misplaced_answers(table, classes)
        order = np.argsort(number)
        group = np.unique(group, return_inverse=True)[1]
        point_count = None if survey_points is None else int(survey_points[0])
        return cls(table.xyz[order], answers[order], number[order], group[order], group_points[order], point_count)


def get_class_set_key(classes: ClassSet) -> str:
    """Return a key that renaming or reordering classes does not change. The letter keeps it text in a spreadsheet."""
    return "c" + hash_values(sorted(map(sorted, classes.raw_ids)))[:8]


def has_rows(path: Path) -> bool:
    return path.is_file() and len(path.read_bytes().strip().splitlines()) > 1


def read_cells(table: PointTable, name: str) -> list[str]:
    """Return the cells of the column `name`, with '' where one is empty or the column is missing."""
    column = table.find(name)
    cells = [""] * len(table.xyz) if column is None else column.astype(str).tolist()
    return ["" if normalise_field_name(cell) in ("", "nan") else cell.strip() for cell in cells]


def _read_counts(table: PointTable, name: str) -> np.ndarray | None:
    """Return None if the column `name` is missing or empty."""
    cells = read_cells(table, name)
    if not any(cells):
        return None
    for cell in cells:
        if not (is_number(cell) and parse_number(cell).is_integer() and 0 <= parse_number(cell) < 2**53):
            raise InputError(f"{table.path}: the column '{name}' holds '{cell}'. Keep its plain integers as written.")
    return np.array([parse_number(cell) for cell in cells], np.int64)


def _parse_answer(cell: str, classes: ClassSet, path: Path) -> int:
    if not cell:
        return UNANSWERED
    for name in (cell, cell.removeprefix("'")):  # `format_csv` escapes a name such as '=plant' with an apostrophe
        if (index := find_class_index(name, classes)) is not None:
            return index
    if is_number(cell) and parse_number(cell).is_integer():
        return int(classes.to_index(np.array([int(parse_number(cell))]), path)[0])
    if normalise_field_name(cell) == _OTHER:
        return NO_LABEL
    raise InputError(f"{path}: {make_unknown_name_error('class', cell, [*classes.names, _OTHER])}")


def _require_no_misplaced_answers(table: PointTable, classes: ClassSet) -> None:
    for name in table.fields:
        cells = [cell for cell in read_cells(table, name) if cell and not is_number(cell)]
        if normalise_field_name(name) != "scene" and any(find_class_index(cell, classes) is not None for cell in cells):
            raise InputError(f"{table.path}: the column '{name}' holds class names. Move them to the column 'class'.")
