"""Clouds as delimited text, from CloudCompare, a spreadsheet or a scanner's PTS.

pandas parses the regular chunks of a large file. Chunks with comments, quotes or errors are parsed row by row.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyproj

from pixpoint.errors import InputError
from pixpoint.formats.clouds.points import CloudSource, EmptyCloudError, Georeference, PointTable
from pixpoint.formats.tables import (
    AXES,
    LATITUDE,
    LONGITUDE,
    METRES_PER_UNIT,
    Row,
    Table,
    is_comment,
    open_table,
    split_cells,
)

_REMEDY = "Name them with --columns, or 'columns' in dataset.yaml, such as id,y,x,z,class."
_CHUNK_CHARACTERS = 4 << 20
_MIN_BYTES_FOR_PANDAS = 1 << 20  # For a smaller file, importing it takes longer than it saves.
_POINT_COUNT = re.compile(r'[\s"]*(\d{1,12})[\s",;|]*')  # the line before each scan
_MISSING_VALUES = {"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"}
_RGB = ("red", "green", "blue")
_PTS_FIELDS = {4: ("intensity",), 6: _RGB, 7: ("intensity", *_RGB), 10: ("intensity", *_RGB, "nx", "ny", "nz")}


def _open_cloud_table(source: CloudSource) -> tuple[Table, list[int]]:
    """Return the table, and the indices of its x, y and z columns."""
    table = open_table(source.path, "a point cloud", AXES, source.columns, _REMEDY)
    return table, [index for keys in AXES if (index := table.find_column(*keys)) is not None] or [0, 1, 2]


def read_text_georeference(source: CloudSource) -> Georeference:
    """The header may name 'longitude' and 'latitude', or units as in 'Z (ft)'."""
    table, axes = _open_cloud_table(source)
    if not table.columns:
        return Georeference()
    x, y, z = (table.columns[index] for index in axes)
    if (x.key in LONGITUDE) != (y.key in LATITUDE):
        raise InputError(f"{table.path}: of the columns '{x.name}' and '{y.name}', only one is in degrees. {_REMEDY}")
    if x.key in LONGITUDE:
        return Georeference(pyproj.CRS.from_epsg(4326), (1.0, METRES_PER_UNIT.get(z.unit, 1.0)))
    unit = METRES_PER_UNIT.get(x.unit)
    return Georeference(None, None if unit is None else (unit, METRES_PER_UNIT.get(z.unit, unit)))


def read_text_cloud(source: CloudSource) -> PointTable:
    table, axes = _open_cloud_table(source)
    path, width = table.path, len(table.columns) or max(table.width, 3)
    # Rows may end in empty cells, but not if white space separates them.
    if table.columns and table.sample and (table.width > width or (table.width < width and table.separator is None)):
        raise InputError(f"{path}: the header names {width} columns, but the rows have {table.width}. {_REMEDY}")
    table.require_one_decimal_mark(axes)
    scan_sizes = [int(match[1]) for match in map(_POINT_COUNT.fullmatch, table.preamble[-1:]) if match]
    chunks = list(_iterate_column_chunks(table, width, axes, scan_sizes))
    if not chunks:
        raise EmptyCloudError(f"{path}: the cloud has no points (no row with three numbers was found).")
    columns = chunks[0] if len(chunks) == 1 else [np.concatenate(column) for column in zip(*chunks, strict=True)]
    is_pts = path.suffix.lower() == ".pts" and bool(scan_sizes)
    if is_pts and sum(scan_sizes) > len(columns[0]):
        raise InputError(f"{path}: truncated. It declares {sum(scan_sizes):,} points, and has {len(columns[0]):,}.")
    defaults = [f"column{number}" for number in range(1, width + 1)]
    names = [column.name or default for column, default in zip(table.columns, defaults, strict=False)] or defaults
    if is_pts and not table.columns and (pts_names := _PTS_FIELDS.get(width)):
        colours = [values for name, values in zip(pts_names, columns[3:], strict=True) if name in _RGB]
        if all(values.dtype.kind == "i" and values.min() >= 0 for values in colours):
            names = [*defaults[:3], *pts_names]
    if len(set(names)) < len(names):
        raise InputError(f"{path}: two columns have the same name ({', '.join(names)}). {_REMEDY}")
    fields = {name: columns[index] for index, name in enumerate(names) if index not in axes}
    xyz = np.stack([columns[index] for index in axes], axis=1, dtype=np.float64)
    return PointTable(path, xyz, fields, aliases=dict(zip(defaults, names, strict=True)))


def _iterate_column_chunks(
    table: Table, width: int, axes: list[int], scan_sizes: list[int]
) -> Iterator[list[np.ndarray]]:
    """Yield the columns of each chunk of the file. Append the point count of each further scan to `scan_sizes`."""
    uses_pandas = table.path.stat().st_size > _MIN_BYTES_FOR_PANDAS
    line_number = len(table.preamble) + 1
    with table.open_at_first_row() as file:
        for text in iter(lambda: file.read(_CHUNK_CHARACTERS) + file.readline(), ""):
            columns = _parse_with_pandas(text, table, width, axes) if uses_pandas else None
            if columns is None:
                rows = _parse_point_rows(text, line_number, table, width, axes, scan_sizes)
                columns = [_parse_column(rows, index, table, index in axes) for index in range(width)]
            if len(columns[0]):
                yield columns
            last_line = text[text.rfind("\n") + 1 :]
            if last_line.strip() and not is_comment(last_line) and len(last_line.split(table.separator)) < width:
                raise InputError(f"{table.path}: truncated. Its last row has fewer than {width} cells.")
            line_number += text.count("\n")


def _parse_with_pandas(text: str, table: Table, width: int, axes: list[int]) -> list[np.ndarray] | None:
    """Return None unless `text` holds only complete rows."""
    import pandas as pd

    has_slashes = "/" in text and "//" in text  # A search for one character is far faster than for two.
    if has_slashes or any(mark in text for mark in "#\"'") or "total" in text[-1000:].lower():
        return None
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=table.separator or r"\s+",
            decimal="," if table.separator != "," and "," in text else ".",
            header=None,
            quoting=csv.QUOTE_NONE,
            skipinitialspace=True,
            low_memory=False,
        )
    except ValueError:
        return None
    columns = [frame[index].to_numpy() for index in frame.columns]
    if len(columns) == width + 1 and frame[width].isna().all():  # Each row ends in a separator.
        columns.pop()
    if len(columns) != width or any(columns[index].dtype.kind not in "if" for index in axes):
        return None
    if any(frame[index].isna().any() for index in ([*axes, width - 1] if table.separator is None else axes)):
        return None
    return [
        values if values.dtype.kind in "if" else _parse_cells(frame[index].fillna("").astype(str).str.strip().tolist())
        for index, values in enumerate(columns)
    ]


def _parse_point_rows(
    text: str, first_line_number: int, table: Table, width: int, axes: list[int], scan_sizes: list[int]
) -> list[Row]:
    def is_named_point(line: str) -> bool:
        """'#15' is a name if the first column holds names. A comment has a space after its mark."""
        has_name = 0 not in axes and re.match(r'[\s"]*#\w', line) is not None
        return has_name and len(split_cells(line, table.separator)) > max(axes)

    rows = []
    for row in table.parse_rows(text.split("\n"), first_line_number, is_named_point):
        is_first = row.line_number == len(table.preamble) + 1
        if len(row.cells) == 1 and _POINT_COUNT.fullmatch(row.cells[0]) and (is_first or scan_sizes):
            scan_sizes.append(int(row.cells[0]))
            continue
        if len(row.cells) > width or (len(row.cells) < width and table.separator is None):
            cause = "is truncated" if len(row.cells) < width else "has too many cells"
            raise InputError(f"{row.source}: the row {cause}. It has {len(row.cells)}, and the others have {width}.")
        row.cells.extend([""] * (width - len(row.cells)))
        if not any(row.cells[index] for index in axes):
            raise InputError(f"{row.source}: the row has no coordinates, or the one above has a line break in a cell.")
        rows.append(row)
    return rows


def _parse_column(rows: list[Row], index: int, table: Table, is_axis: bool) -> np.ndarray:
    values = _parse_cells([row.cells[index] for row in rows])
    if is_axis and values.dtype.kind not in "if":
        row = next(row for row in rows if _parse_cells([row.cells[index]]).dtype.kind not in "if")
        name = f"'{table.columns[index].name}'" if table.columns else index + 1
        text = (table.separator or " ").join(row.cells)[:200]
        raise InputError(f"{row.source}: '{row.cells[index][:50]}' in column {name} is not a number. The row: {text}")
    return values


def _parse_cells(cells: list[str]) -> np.ndarray:
    """Return int64 values, or else float64 with NaN for missing values, or else the strings."""
    joined = "\n".join(cells)
    if "_" not in joined:  # Python parses 1_2 as 12.
        numbers = joined.replace(",", ".").split("\n") if "," in joined else cells
        with suppress(ValueError, OverflowError):
            return np.array([int(cell) for cell in numbers], np.int64)
        with suppress(ValueError):
            return np.array([np.nan if cell in _MISSING_VALUES else float(cell) for cell in numbers])
    return np.array(cells, object)
