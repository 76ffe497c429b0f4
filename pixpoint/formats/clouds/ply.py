"""The vertices of an ASCII or binary PLY file. Other elements, such as faces, are skipped.

plyfile is GPL. trimesh rounds ASCII coordinates declared as 'float' to 32 bits, and rejects non-UTF-8 comments.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from io import BufferedReader
from itertools import islice
from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.clouds.points import MAX_POINTS, PointTable, is_field_requested
from pixpoint.paging import allocate_zeros, iterate_chunks

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"}
_TYPES |= {f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)}
_MAX_HEADER_LINES = 100_000
_MAX_LIST_LENGTH = 64  # A list of constant length up to this becomes that many fields.
_CHUNK_ROWS = 1 << 15

_Columns = dict[str, np.ndarray]  # A list property is (rows, length), or absent if its length varies.


@dataclass(frozen=True)
class _Property:
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # of a list


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def read_ply(path: Path, field_keys: Collection[str] | None) -> PointTable:
    with path.open("rb") as file:
        is_ascii, elements = _read_header(file)
        *skipped, vertices = elements
        value_count = sum(element.count * max(1, len(element.properties)) for element in elements)
        if value_count > path.stat().st_size or vertices.count > MAX_POINTS:
            raise InputError(f"{path}: truncated, or over {MAX_POINTS:,} points. It declares {vertices.count:,}.")
        for element in skipped:
            for _ in _iterate_element(file, element, is_ascii):
                pass
        return _read_vertices(path, file, vertices, field_keys, is_ascii)


def _read_header(file: BufferedReader) -> tuple[bool, list[_Element]]:
    """Return whether the body is ASCII, and the elements up to and including the vertices."""
    lines = (line.decode("utf-8-sig", errors="replace").split() for line in iter(lambda: file.readline(1 << 16), b""))
    if [word.lower() for word in next(lines, [])] != ["ply"]:
        raise ValueError("it does not begin with the line 'ply'")
    encoding = ""
    elements: list[_Element] = []
    for words in islice(lines, _MAX_HEADER_LINES):
        match [word.lower() for word in words]:
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal() and encoding:
                elements.append(_Element(name, int(count)))
            case ["property", "list", length_type, value_type, _, *_] if elements and {length_type, value_type} <= {
                *_TYPES
            }:
                dtypes = (np.dtype(_BYTE_ORDERS[encoding] + _TYPES[name]) for name in (value_type, length_type))
                elements[-1].properties.append(_Property(" ".join(words[4:]), *dtypes))
            case ["property", value_type, _, *_] if elements and value_type in _TYPES:
                dtype = np.dtype(_BYTE_ORDERS[encoding] + _TYPES[value_type])
                elements[-1].properties.append(_Property(" ".join(words[2:]), dtype))
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["end_header"]:
                names = [element.name for element in elements]
                if "vertex" not in names:
                    raise ValueError("it has no element 'vertex'")
                return encoding == "ascii", elements[: names.index("vertex") + 1]
            case _:
                raise ValueError(f"its header has the line {' '.join(words)[:80]!r}")
    raise ValueError("it is truncated: its header has no end")


def _read_vertices(
    path: Path, file: BufferedReader, vertices: _Element, field_keys: Collection[str] | None, is_ascii: bool
) -> PointTable:
    dtypes = {item.name: item.dtype.newbyteorder("=") for item in vertices.properties}
    scalars = {item.name.lower(): item.name for item in reversed(vertices.properties) if item.length_dtype is None}
    if len(dtypes) < len(vertices.properties) or not {"x", "y", "z"} <= scalars.keys():
        raise ValueError(f"its vertices need x, y and z, and no name twice; they have {', '.join(dtypes)}")
    axes = [scalars[axis] for axis in "xyz"]
    xyz = allocate_zeros((vertices.count, 3), np.float64)
    fields: _Columns = {}
    for rows, columns in _iterate_element(file, vertices, is_ascii):
        for axis, name in enumerate(axes):
            xyz[rows, axis] = columns.pop(name)  # ASCII keeps all its digits, even if it declares 'float'.
        if rows.start == 0:
            names = [name for name in columns if is_field_requested(name, field_keys)]
            fields = {name: allocate_zeros((len(xyz), *columns[name].shape[1:]), dtypes[name]) for name in names}
        for name, values in list(fields.items()):
            if name not in columns or columns[name].shape[1:] != values.shape[1:]:
                del fields[name]
                continue
            with np.errstate(invalid="ignore", over="ignore"):
                values[rows] = columns[name]
            if is_ascii and values.dtype.kind != "f" and (values[rows] != columns[name]).any():
                raise ValueError(f"its property '{name}' holds a number that is not of its type, {values.dtype}")
    unread = tuple(name for name in dtypes if name not in axes and name not in fields)
    flat: _Columns = {}
    for name, values in fields.items():
        flat |= {name: values} if values.ndim == 1 else {f"{name}_{i}": column for i, column in enumerate(values.T)}
    return PointTable(path, xyz, flat, unread, single_precision=not is_ascii and dtypes[axes[0]] == np.float32)


def _iterate_element(file: BufferedReader, element: _Element, is_ascii: bool) -> Iterator[tuple[slice, _Columns]]:
    """Yield the row range and the columns of each chunk."""
    has_lists = any(item.length_dtype is not None for item in element.properties)
    # ASCII is parsed as float64, apart from 64-bit integers such as nanosecond times, which it would round.
    dtypes = [np.float64 if is_ascii and item.dtype.itemsize < 8 else item.dtype for item in element.properties]
    row_dtype = np.dtype([(str(index), dtype) for index, dtype in enumerate(dtypes)])
    for rows in iterate_chunks(element.count if element.properties else 0, _CHUNK_ROWS):
        count = rows.stop - rows.start
        lines = list(islice(filter(bytes.strip, file), count)) if is_ascii else []
        if has_lists:
            words = iter(b" ".join(lines).split())
            read_values = partial(_parse_values, words) if is_ascii else partial(_read_values, file)
            yield rows, _read_list_rows(read_values, element, count)
            if next(words, None):
                raise ValueError(f"the rows of '{element.name}' have more numbers than its header declares")
            continue
        records = (
            np.loadtxt(lines, row_dtype, comments=None, ndmin=1) if lines else _read_values(file, row_dtype, count)
        )
        if len(records) < count:
            raise ValueError(f"it is truncated: its header declares {element.count:,} of '{element.name}'")
        yield rows, {item.name: records[str(index)] for index, item in enumerate(element.properties)}


def _read_values(file: BufferedReader, dtype: np.dtype, count: int) -> np.ndarray:
    data = file.read(count * dtype.itemsize)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _parse_values(words: Iterator[bytes], _: np.dtype, count: int) -> np.ndarray:
    return np.array([float(word) for word in islice(words, count)])


def _read_list_rows(read_values: Callable[[np.dtype, int], np.ndarray], element: _Element, count: int) -> _Columns:
    """Rows with lists have no fixed size, so they are read value by value."""
    cells: list[list[np.ndarray]] = [[] for _ in element.properties]
    for _ in range(count):
        for item, column in zip(element.properties, cells, strict=True):
            length = 1 if item.length_dtype is None else next(iter(read_values(item.length_dtype, 1)), -1)
            if not 0 <= length <= MAX_POINTS or len(values := read_values(item.dtype, int(length))) < length:
                raise ValueError(f"it is truncated or damaged: a row of '{element.name}' is incomplete")
            column.append(values)
    return {
        item.name: np.concatenate(column) if item.length_dtype is None else np.array(column)
        for item, column in zip(element.properties, cells, strict=True)
        if len(set(map(len, column))) == 1 and len(column[0]) <= _MAX_LIST_LENGTH
    }
