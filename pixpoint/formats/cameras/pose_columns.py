"""Identifies the name, centre and rotation columns of a pose table, and parses its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pixpoint.console import log_message
from pixpoint.errors import InputError
from pixpoint.formats.file_matching import format_name_list
from pixpoint.formats.tables import (
    ADJUSTED_SUFFIX,
    MEASURED_SUFFIX,
    Row,
    Table,
    X,
    Y,
    Z,
    count_numbers,
    open_table,
    split_cells,
)
from pixpoint.formats.text import is_number

EXPECTED_COLUMNS = "Expected rows of PhotoID, X, Y, Z, Omega, Phi, Kappa and, optionally, r11 to r33."
COLUMNS_REMEDY = (
    "Name the columns with --pose-columns, or 'pose_columns' in dataset.yaml, such as name,x,y,z,omega,phi,kappa."
)
_SUFFIXES = (ADJUSTED_SUFFIX, "", MEASURED_SUFFIX)  # in order of preference
_OPK_KEYS = (("omega", "o", "om", "w", "ω"), ("phi", "p", "ph", "φ"), ("kappa", "k", "ka", "kap", "κ"))
_ATTITUDE_KEYS = (("yaw", "heading"), ("pitch",), ("roll",))
_MATRIX_KEYS = tuple((f"r{row}{column}",) for row in "123" for column in "123")
_NAME_KEYS: tuple[str, ...] = ("filename", "file_name", "image_name", "imagename", "photo_name", "image", "photo")
_NAME_KEYS += ("photo_id", "photoid", "label", "name", "nom", "file", "img", "picture", "bild", "image_id")
_CAMERA_KEYS = ("camera", "sensor", "camera_id", "camera_name", "sensor_id", "lens")


@dataclass(frozen=True)
class PoseColumns:
    """Column indices. The defaults are those of a table without a header."""

    name: int = 0
    centre: tuple[int, ...] = (1, 2, 3)
    angles: tuple[int, ...] = (4, 5, 6)  # empty if only the matrix gives the rotation
    matrix: tuple[int, ...] = tuple(range(7, 16))  # read if the row has that many cells
    is_attitude: bool = False  # whether `angles` are yaw, pitch and roll
    camera: int | None = None


@dataclass(frozen=True)
class PoseRow:
    source: str
    name: str
    centre: np.ndarray
    angles: list[float]
    matrix: np.ndarray | None


def open_pose_table(path: Path, names: str | None) -> tuple[Table, PoseColumns]:
    required = _add_suffixes(X), _add_suffixes(Y), [*_add_suffixes(_OPK_KEYS[0] + _ATTITUDE_KEYS[0]), "r11"]
    table = open_table(path, "a pose table", required, names, COLUMNS_REMEDY)
    if not table.columns:
        return table, PoseColumns()
    columns = _identify_columns(table)
    max_width = max(len(table.columns), max(columns.matrix, default=0) + 1)
    if len(table.columns) < table.width != max_width and names is None and table.separator is not None:
        raise InputError(f"{path}: the header names {len(table.columns)} columns, but rows have {table.width}.")
    return table, columns


def _add_suffixes(keys: Sequence[str], suffixes: Sequence[str] = _SUFFIXES) -> list[str]:
    return [key + suffix for suffix in suffixes for key in keys]


def _find_columns(table: Table, columns: Sequence[Sequence[str]], suffixes: Sequence[str]) -> tuple[int, ...]:
    """Return the index of each of `columns`, given by its alternative keys, or () if one is missing."""
    indices = [table.find_column(*_add_suffixes(keys, suffixes)) for keys in columns]
    return () if None in indices else tuple(index for index in indices if index is not None)


def _identify_columns(table: Table) -> PoseColumns:
    candidates = (
        (_find_columns(table, keys, [suffix]), keys is _ATTITUDE_KEYS)
        for suffix in _SUFFIXES
        for keys in (_OPK_KEYS, _ATTITUDE_KEYS)
    )
    angles, is_attitude = next((candidate for candidate in candidates if candidate[0]), ((), False))
    centre, matrix = _find_columns(table, (X, Y, Z), _SUFFIXES), _find_columns(table, _MATRIX_KEYS, [""])
    if not centre and _find_columns(table, (X, Y), _SUFFIXES) + angles == (1, 2, 4, 5, 6):
        centre = (1, 2, 3)  # All other columns have their default index, so the name of Z is a typo.
    if not centre or not (angles or matrix):
        header = ", ".join(column.name for column in table.columns)
        raise InputError(f"{table.path}: its columns ({header}) lack a height or one of three angles. {COLUMNS_REMEDY}")
    name = _find_name_column(table, {*centre, *angles, *matrix})
    if (name, *centre, *angles) == tuple(range(7)) and len(table.columns) == 7:
        matrix = PoseColumns().matrix  # Some headers omit its columns.
    camera = table.find_column(*_CAMERA_KEYS)
    return PoseColumns(
        name, centre, angles, () if is_attitude else matrix, is_attitude, None if camera == name else camera
    )


def _find_name_column(table: Table, used_indices: set[int]) -> int:
    """Prefer a column with one of _NAME_KEYS, then the first with distinct texts, then the first unused one."""
    if (index := table.find_column(*_NAME_KEYS)) is not None:
        return index
    unused = [index for index in range(len(table.columns)) if index not in used_indices]
    if not unused:
        raise InputError(f"{table.path}: no column holds the image names. {COLUMNS_REMEDY}")
    cells = table.sample[0] if table.sample else []
    texts = [index for index in unused if index < len(cells) and not is_number(cells[index])]
    distinct = [index for index in texts if _are_distinct([row[index] for row in table.sample if index < len(row)])]
    return (distinct or unused)[0]


def _are_distinct(names: Sequence[str]) -> bool:
    return len(set(names)) == len(names)


def read_pose_rows(table: Table, columns: PoseColumns) -> list[PoseRow]:
    def has_numbered_name(line: str) -> bool:
        """'#15' is an image name. Any other name after a # is a row that was commented out."""
        return bool(re.match(r'[\s"]*#\d+\W', line)) and count_numbers(split_cells(line, table.separator)) >= 6

    rows = table.read_rows(has_numbered_name)
    if table.separator is None:
        rows = _join_name_cells(rows, table, columns)
    if table.columns and columns.angles and table.columns[columns.angles[0]].key.endswith(ADJUSTED_SUFFIX):
        if names := [row.get_text(columns.name) for row in rows if not any(map(row.get_text, columns.angles))]:
            log_message(f"{table.path}: skipped {len(names)} rows without an adjusted pose: {format_name_list(names)}.")
        rows = [row for row in rows if any(map(row.get_text, columns.angles))]
    if not rows:
        raise InputError(f"{table.path}: no poses found. {EXPECTED_COLUMNS}")
    cameras = [] if columns.camera is None else sorted({row.get_text(columns.camera) for row in rows} - {""})
    if len(cameras) > 1:
        raise InputError(
            f"{table.path}: its images are from {len(cameras)} cameras ({format_name_list(cameras)}), and a pose table "
            "has one calibration. Export the cameras with their calibrations; or, if those are equal, give that "
            "column another name with --pose-columns, or 'pose_columns' in dataset.yaml."
        )
    return [_parse_row(row, table, columns) for row in rows]


def _join_name_cells(rows: list[Row], table: Table, columns: PoseColumns) -> list[Row]:
    """With white space as the separator, a name such as 'north tower 1.jpg' or 'photo 12' is several cells."""

    def join_cells(row: Row, extra_count: int) -> Row:
        start, end = columns.name, columns.name + max(extra_count, 0) + 1
        return replace(row, cells=[*row.cells[:start], " ".join(row.cells[start:end]), *row.cells[end:]])

    def count_extra_cells(row: Row) -> int:
        return len(row.cells) - (16 if len(table.columns) <= 7 and len(row.cells) >= 16 else len(table.columns) or 7)

    def count_extra_words(row: Row) -> int:
        is_numeric = [is_number(cell) for cell in row.cells]
        start = next((index for index in range(1, len(is_numeric) - 5) if all(is_numeric[index : index + 6])), 1)
        return min(start - 1, count_extra_cells(row))

    if columns.name == 0 and min(columns.centre + columns.angles) == 1:
        joined = [join_cells(row, count_extra_words(row)) for row in rows]
        if _are_distinct([row.cells[0] for row in joined]):
            return joined
    return [join_cells(row, count_extra_cells(row)) for row in rows]


def _parse_row(row: Row, table: Table, columns: PoseColumns) -> PoseRow:
    if len(row.cells) <= max(columns.name, *columns.centre, *(columns.angles or columns.matrix)):
        raise InputError(f"{row.source}: it has {count_numbers(row.cells)} numbers. {EXPECTED_COLUMNS}")
    name = row.cells[columns.name]
    if not name:
        raise InputError(f"{row.source}: the image name is empty.")
    if "\ufffd" in name:
        raise InputError(f"{row.source}: not UTF-8 text. Save it as UTF-8.")
    centre, angles = ([*map(row.get_number, indices)] for indices in (columns.centre, columns.angles))
    if not table.columns and table.separator == "," and len(row.cells) == 13 and "." not in "".join(row.cells[1:]):
        raise InputError(f"{row.source}: its commas seem to be both separators and decimal marks. Use semicolons.")
    has_matrix = bool(columns.matrix) and len(row.cells) > max(columns.matrix)
    matrix = np.reshape([*map(row.get_number, columns.matrix)], (3, 3)) if has_matrix else None
    return PoseRow(row.source, name, np.array(centre), angles, matrix)
