"""Reads the points of a LAS or LAZ file in chunks."""

import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy import DecompressionSelection as Layers

from pixpoint.errors import InputError
from pixpoint.formats.clouds.las.header import LASZIP, Header, read_header, view_extra_fields
from pixpoint.formats.clouds.points import ORIGIN_TOLERANCE, PointTable, is_field_requested
from pixpoint.paging import allocate_zeros, iterate_chunks

_LAS_CHUNK_ROWS = 1 << 15  # A chunk stays in the CPU cache while its fields are extracted.
_LAZ_CHUNK_ROWS = 1_000_000  # twenty default LAZ chunks, which are decompressed in parallel
_PROBE_ROWS = 4096
_LASZIP_1_COMPRESSOR = 1
_VARIABLE_CHUNK_SIZE = 0xFFFFFFFF
# The point formats from 6 on compress their fields in separate layers, which can be skipped.
_BASE_LAYERS = Layers.XY_RETURNS_CHANNEL | Layers.Z | Layers.FLAGS | Layers.WAVEPACKET
_LAYERS = {name.lower(): layer for name, layer in Layers.__members__.items()}
_LAYERS |= dict.fromkeys(("red", "green", "blue"), Layers.RGB)


def read_las(path: Path, field_keys: Collection[str] | None, xyz_sample_size: int | None = None) -> PointTable:
    """With `xyz_sample_size`, `xyz` holds only about that many points, at the table's `step`."""
    header = read_header(path)
    public, count = header.public, header.public.point_count
    standard = [name for name in public.point_format.standard_dimension_names if name not in ("X", "Y", "Z")]
    # An extra field may have the name of a standard one, such as 'classification'.
    extra = [f"{field.name}_extra" if field.name in standard else field.name for field in header.extra_fields]
    names = [name for name in standard + extra if is_field_requested(name, field_keys)]
    layers = _BASE_LAYERS
    for name in names:
        layers |= _LAYERS.get(name, _BASE_LAYERS) if name in standard else Layers.ALL_EXTRA_BYTES
    step = max(1, count // xyz_sample_size) if xyz_sample_size else 1
    xyz, is_withheld = allocate_zeros((len(range(0, count, step)), 3), np.float64), allocate_zeros(count, bool)
    fields: dict[str, np.ndarray] = {}
    for rows, points in iterate_point_chunks(header, layers):
        sampled, start = points.array[-rows.start % step :: step], len(range(0, rows.start, step))
        for axis, name in enumerate("XYZ"):
            np.add(
                sampled[name] * public.scales[axis], public.offsets[axis], out=xyz[start : start + len(sampled), axis]
            )
        if (flags := _get_withheld_bits(points)).any():
            is_withheld[rows] = flags
        columns = {name: np.asarray(points[name]) for name in names if name in standard}
        for name, field, values in zip(
            extra, header.extra_fields, view_extra_fields(points, header.extra_fields), strict=True
        ):
            if name in names:
                values = values if field.scales is None else values * field.scales
                columns[name] = values if field.offsets is None else values + field.offsets
        for name, values in columns.items():
            if name not in fields:
                fields[name] = allocate_zeros((count, *values.shape[1:]), values.dtype)
            fields[name][rows] = values
    unread = tuple(name for name in standard + extra if name not in names)
    return PointTable(path, xyz, fields, unread, is_withheld, step=step)


def read_first_las_point(path: Path) -> np.ndarray | None:
    """Return the first point that is neither withheld nor at the origin, without reading the rest of the file."""
    header = read_header(path)
    for _, points in iterate_point_chunks(header, _BASE_LAYERS, _PROBE_ROWS):
        xyz = np.column_stack([points.array[name] for name in "XYZ"]) * header.public.scales + header.public.offsets
        rows = np.flatnonzero((_get_withheld_bits(points) == 0) & (np.abs(xyz) >= ORIGIN_TOLERANCE).any(axis=1))
        if len(rows):
            return xyz[rows[0]]
    return None


def _get_withheld_bits(points: laspy.PackedPointRecord) -> np.ndarray:
    byte, bit = ("classification_flags", 4) if points.point_format.id >= 6 else ("raw_classification", 128)
    return points.array[byte] & bit


def iterate_point_chunks(
    header: Header, layers: Layers, chunk_rows: int | None = None
) -> Iterator[tuple[slice, laspy.PackedPointRecord]]:
    """Yield the row range and the records of each chunk. The next chunk overwrites the records."""
    count, point_format, is_laz = (
        header.public.point_count,
        header.public.point_format,
        header.public.are_points_compressed,
    )
    if not count:
        return
    chunk_rows = chunk_rows or (_LAZ_CHUNK_ROWS if is_laz else _LAS_CHUNK_ROWS)
    buffer = np.empty(min(chunk_rows, count) * point_format.size, np.uint8)
    with header.path.open("rb") as file, _wrap_decompression_errors(header.path):
        file.seek(header.points_offset)
        read_into = _make_decompressor(header, file, layers) if is_laz else file.readinto
        for rows in iterate_chunks(count, chunk_rows):
            data = buffer[: (rows.stop - rows.start) * point_format.size]
            read_into(data)  # type: ignore[arg-type]
            yield rows, laspy.PackedPointRecord(data.view(point_format.dtype()), point_format)


@contextmanager
def _wrap_decompression_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A Rust panic is not an Exception, and its class cannot be imported.
        is_from_library = type(error).__name__ in ("PanicException", "LazrsError", "LaszipError")
        if not (is_from_library or isinstance(error, RuntimeError | ValueError | struct.error)):
            raise
        raise InputError(f"{path}: its compressed points are truncated or damaged ({error}).") from error


def _make_decompressor(header: Header, file: BinaryIO, layers: Layers) -> Callable[[np.ndarray], None]:
    """Validate the sizes first. lazrs trusts them, and aborts the process if it cannot allocate that much."""
    (settings,) = header.read_vlrs(LASZIP)[:1]
    compressor, chunk_size = struct.unpack_from("<H10xI", settings)
    if compressor == _LASZIP_1_COMPRESSOR:
        try:
            import laszip
        except ImportError as error:
            message = f"{header.path}: the compression of LASzip 1 needs the 'old-laz' extra: pip install laszip."
            raise InputError(message) from error
        file.seek(0)
        return laszip.LasUnZipper(file).decompress_into
    if lazrs.LazVlr(settings).item_size() != header.public.point_format.size:
        raise ValueError("their size differs from the record length in the header")
    table = _read_chunk_table(header, file, settings)
    file.seek(header.points_offset)
    max_rows = max((rows for rows, _ in table), default=0) if chunk_size == _VARIABLE_CHUNK_SIZE else chunk_size
    decompressor = (
        lazrs.ParLasZipDecompressor if table and 0 < max_rows <= _LAZ_CHUNK_ROWS else lazrs.LasZipDecompressor
    )
    return decompressor(file, settings, layers.to_lazrs()).decompress_many


def _read_chunk_table(header: Header, file: BinaryIO, settings: bytes) -> list[tuple[int, int]]:
    """Return the point count and byte count of each LAZ chunk, or [] if the file has no table."""
    size = header.path.stat().st_size
    (offset,) = struct.unpack("<q", file.read(8))
    if offset <= header.points_offset:  # A writer that cannot seek puts the table's offset at the end of the file.
        file.seek(size - 8)
        (offset,) = struct.unpack("<q", file.read(8))
        if not header.points_offset < offset < size:
            return []
    file.seek(min(offset, size))
    _, chunk_count = struct.unpack("<II", file.read(8).ljust(8, b"\xff"))
    if chunk_count > size:
        raise ValueError("the chunk table is missing")
    file.seek(header.points_offset)
    table = lazrs.read_chunk_table(file, lazrs.LazVlr(settings))
    if sum(byte_count for _, byte_count in table) > size:
        raise ValueError("the chunks are longer than the file")
    return table
