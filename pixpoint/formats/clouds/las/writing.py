"""Writes a cloud with added fields: a copy of a LAS or LAZ file, or a conversion of another format."""

import copy
import io
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import laspy
import numpy as np
import pyproj
from anyascii import anyascii
from pyproj.crs import CompoundCRS

from pixpoint.console import log_message
from pixpoint.errors import InputError
from pixpoint.formats.clouds.las.geokeys import read_las_georeference
from pixpoint.formats.clouds.las.header import (
    CLASS_NAMES,
    EVLR_HEADER,
    EXTRA_BYTES,
    GEO_DOUBLES,
    GEO_KEYS,
    GEO_TEXT,
    LASZIP,
    MAX_NAME_BYTES,
    WAVEFORMS,
    WKT,
    ExtraField,
    Header,
    Vlr,
    VlrKey,
    view_extra_fields,
)
from pixpoint.formats.clouds.las.reading import iterate_point_chunks
from pixpoint.formats.clouds.points import (
    COLOUR_FIELDS,
    RETURN_FIELDS,
    PointTable,
    estimate_colour_maximum,
    normalise_field_name,
)
from pixpoint.formats.crs import get_crs_units, make_vertical_crs
from pixpoint.paging import iterate_chunks, map_chunks
from pixpoint.scene import NO_LABEL

_MAX_EXTRA_FIELDS = 341  # Their descriptors fill one VLR.
_CLASS_NAME_LENGTH = 15
_CLASS_NAME = struct.Struct(f"<B{_CLASS_NAME_LENGTH}s")
_UPGRADED_FORMATS = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}  # The legacy point formats have five bits for the class.
_MAX_LEGACY_CODE = 31
_MIN_MINOR_VERSIONS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 3, 5: 3}  # that laspy writes, by point format
_SCAN_ANGLE_STEP = 0.006  # degrees, in the point formats from 6 on
_WAVEFORM_OFFSET_POSITION = 227  # in the public header. The offset and count of extended VLRs follow it.
_FIELD_MAXIMA = {"classification": 255, "intensity": 65535, "user_data": 255, "point_source_id": 65535}
_MAX_RETURN_COUNT = 15
_MIN_SCALE = 1e-7
_MIN_SCALE_IN_DEGREES = 1e-10
_CHUNK_ROWS = 250_000


@dataclass(frozen=True)
class Additions:
    """What is added to the copy of a cloud. Each array has a row for every point of the file."""

    fields: Mapping[str, np.ndarray]
    classification: np.ndarray | None = None  # NO_LABEL keeps the code of a point.
    class_names: Mapping[int, str] | None = None


def is_valid_field_name(name: str) -> bool:
    """LAS limits the length. PDAL rejects a whole file if a name does not begin with an ASCII letter."""
    return name[:1].isascii() and name[:1].isalpha() and len(name.encode()) <= MAX_NAME_BYTES


def _rename_input_fields(names: Sequence[str], reserved: Collection[str]) -> list[str]:
    """Return the output name of each input field. It differs if the name is invalid or in `reserved`."""
    reserved_keys = set(map(normalise_field_name, reserved))
    output_names: list[str] = []
    for name in names:
        output_name = name
        if normalise_field_name(name) in reserved_keys or not is_valid_field_name(name):
            used_keys = reserved_keys | set(map(normalise_field_name, (*names, *output_names)))
            candidates = filter(is_valid_field_name, _iterate_alternative_names(name))
            output_name = next(other for other in candidates if normalise_field_name(other) not in used_keys)
            log_message(f"The input's field '{name}' is kept as '{output_name}'.")
        output_names.append(output_name)
    return output_names


def _iterate_alternative_names(name: str) -> Iterator[str]:
    if not is_valid_field_name(name[:1]):
        name = f"field_{name}"
        yield name
    stem = name.encode()[: MAX_NAME_BYTES - 9].decode(errors="ignore")
    yield from (f"{stem}_input{number}" for number in ("", *range(2, 1000)))


def _make_vlr(key: VlrKey, description: bytes, data: bytes) -> laspy.VLR:
    return laspy.VLR(anyascii(key[0].decode(errors="replace")), key[1], description, data)


def _make_wkt_vlr(crs: pyproj.CRS) -> laspy.VLR:
    """LAS 1.4 requires WKT1. A CRS that it cannot express is written as WKT2."""
    if len(crs.axis_info) == 3 and not (crs.is_compound or crs.is_geocentric):  # WKT1 has no projected 3D CRS.
        with suppress(pyproj.exceptions.CRSError):
            crs = CompoundCRS(crs.name, [crs.to_2d(), make_vertical_crs(None, get_crs_units(crs)[1])])
    try:
        text = crs.to_wkt("WKT1_GDAL")
    except pyproj.exceptions.CRSError:
        text = crs.to_wkt()
    return _make_vlr(WKT, b"Coordinate system", text.encode() + b"\0")


def _make_class_names_vlr(stored: bytes, names: Mapping[int, str]) -> laspy.VLR:
    """Return the `stored` lookup table, updated with `names`, with all 256 codes as the standard requires.

    Names are transliterated and truncated. One that becomes blank or equals another class's ends in its code.
    """
    entries = _CLASS_NAME.iter_unpack(stored[: len(stored) - len(stored) % _CLASS_NAME.size])
    table = {code: name for code, name in entries if name.strip(b"\0")}
    short_names = {name: anyascii(name).strip()[:_CLASS_NAME_LENGTH] for name in names.values()}
    use_counts = Counter(short_names.values())
    for code, name in names.items():
        text = short_names[name]
        if not text or use_counts[text] > 1:
            text = (text or "class")[: _CLASS_NAME_LENGTH - len(f" {code}")].rstrip() + f" {code}"
        table[code] = text.encode()
    data = b"".join(_CLASS_NAME.pack(code, table.get(code, b"")) for code in range(256))
    return _make_vlr(CLASS_NAMES, b"Classification", data)


class _DeferredErrorFile(io.FileIO):
    """Stores a write error in `error`. If it were raised, the LAZ compressor would panic and hide the cause."""

    error: OSError | None = None

    def write(self, data: bytes) -> int:  # type: ignore[override]
        remaining = memoryview(data).cast("B")
        length = len(remaining)
        try:
            while len(remaining) and self.error is None:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.error = OSError(error.errno, f"Could not write the cloud: {error.strerror}", str(self.name))
        self.seek(len(remaining), io.SEEK_CUR)
        return length


def _write_points(
    target: Path,
    header: laspy.LasHeader,
    copied_fields: list[ExtraField],
    additions: Additions,
    chunks: Iterator[tuple[slice, laspy.PackedPointRecord]],
    source: Path,
) -> None:
    """Extend the point format of `header` by `copied_fields` and `additions`, and write the points.

    `chunks` must be lazy. It yields row ranges with records in the extended format, filled up to `copied_fields`.
    """
    added_fields = [ExtraField.from_dtype(name, values.dtype) for name, values in additions.fields.items()]
    if len(fields := copied_fields + added_fields) > _MAX_EXTRA_FIELDS:
        raise InputError(f"{source}: its copy would have {len(fields)} extra fields; LAS holds {_MAX_EXTRA_FIELDS}.")
    if fields:
        size, kind = sum(field.dtype.itemsize for field in fields), laspy.DimensionKind.UnsignedInteger
        header.point_format.dimensions.append(laspy.DimensionInfo("extras", kind, 8 * size, size, is_standard=False))
        header.vlrs.append(_make_vlr(EXTRA_BYTES, b"Extra fields", b"".join(map(ExtraField.encode_descriptor, fields))))
    with (
        _DeferredErrorFile(target, "w+") as file,
        # With errors ignored, header text in another encoding than ASCII is copied unchanged.
        laspy.LasWriter(
            file, header, target.suffix.lower() == ".laz", closefd=False, encoding_errors="ignore"
        ) as writer,
    ):
        for rows, points in chunks:
            for column, values in zip(view_extra_fields(points, added_fields), additions.fields.values(), strict=True):
                column[:] = values[rows]
            if additions.classification is not None:
                codes = additions.classification[rows]
                points["classification"] = np.where(codes == NO_LABEL, points["classification"], codes).astype(np.uint8)
            writer.write_points(points)
            if file.error:
                break
    if file.error:
        raise file.error


def copy_las(source: Header, target: Path, additions: Additions) -> None:
    """Copy the points and VLRs of `source` bit for bit, with `additions`."""
    header = _copy_public_header(source, additions.classification)
    replaced_keys = {EXTRA_BYTES, LASZIP}
    if additions.class_names:
        stored_names = b"".join(source.read_vlrs(CLASS_NAMES))
        header.vlrs.append(_make_class_names_vlr(stored_names, additions.class_names))
        replaced_keys.add(CLASS_NAMES)
    if header.point_format.id >= 6 and source.read_vlrs(GEO_KEYS) and not source.read_vlrs(WKT):
        if (crs := read_las_georeference(source).crs) is None:
            log_message(f"{source.path}: its CRS cannot be converted to WKT, so the copy keeps its GeoTIFF keys.")
        else:  # These point formats require WKT.
            header.vlrs.append(_make_wkt_vlr(crs))
            replaced_keys |= {GEO_KEYS, GEO_DOUBLES, GEO_TEXT}
    kept = [vlr for vlr in source.vlrs if vlr.key not in replaced_keys and vlr.key[0] != b"copc"]  # a stale index
    header.vlrs[:0] = [_make_vlr(vlr.key, vlr.description, source.read_vlr(vlr)) for vlr in kept if not vlr.is_extended]

    # Readers distinguish 'Intensity' from the standard 'intensity', so only an identical name is a conflict.
    # But case-insensitive ones would show a stale 'Classification' instead of the new codes.
    names = [field.name for field in source.extra_fields]
    reserved = [*additions.fields, *(name for name in names if name in header.point_format.dimension_names)]
    names = _rename_input_fields(names, reserved + ["classification"] * (additions.classification is not None))
    fields = [replace(field, name=name) for field, name in zip(source.extra_fields, names, strict=True)]
    _write_points(target, header, fields, additions, _iterate_copied_records(source, header.point_format), source.path)
    if extended := [vlr for vlr in kept if vlr.is_extended]:
        _append_extended_vlrs(source, extended, target, header.version.minor)


def _copy_public_header(source: Header, codes: np.ndarray | None) -> laspy.LasHeader:
    """Return the header without extra fields, upgraded if the point format cannot hold the class `codes`."""
    header = copy.deepcopy(source.public)
    format_id = header.point_format.id
    if codes is not None and codes.max(initial=0, where=codes != NO_LABEL) > _MAX_LEGACY_CODE:
        format_id = _UPGRADED_FORMATS.get(format_id, format_id)
    minor = max(header.version.minor, _MIN_MINOR_VERSIONS.get(format_id, 4))
    if minor != header.version.minor:
        header.extra_header_bytes = b""
    header.set_version_and_point_format(laspy.header.Version(1, minor), laspy.PointFormat(format_id))
    header.start_of_waveform_data_packet_record = 0
    if format_id >= 6:
        header.global_encoding.wkt = True
    return header


def _iterate_copied_records(source: Header, new: laspy.PointFormat) -> Iterator[tuple[slice, laspy.PackedPointRecord]]:
    old = source.public.point_format
    for rows, points in iterate_point_chunks(source, laspy.DecompressionSelection.all()):
        output = laspy.PackedPointRecord.zeros(len(points), new)
        old_offset = new_offset = 0  # of the bytes that are copied unchanged
        if new.id != old.id:
            for name in set(old.standard_dimension_names) & set(new.standard_dimension_names):
                output[name] = np.asarray(points[name])
            output["scan_angle"] = np.rint(points["scan_angle_rank"] / _SCAN_ANGLE_STEP).astype(np.int16)
            old_offset, new_offset = old.num_standard_bytes, new.num_standard_bytes
        if old_offset < old.size:
            byte_range = np.dtype(("V", old.size - old_offset))
            output.array.setfield(points.array.getfield(byte_range, old_offset), byte_range, new_offset)
        yield rows, output


def _append_extended_vlrs(source: Header, vlrs: list[Vlr], target: Path, minor_version: int) -> None:
    """Copy them in chunks, since waveforms may be larger than memory."""
    with source.path.open("rb") as input_file, target.open("r+b") as output_file:
        first_offset, waveform_offset = output_file.seek(0, io.SEEK_END), 0
        for vlr in vlrs:
            if vlr.key == WAVEFORMS:
                waveform_offset = output_file.tell()
            input_file.seek(vlr.offset - EVLR_HEADER.size)
            for chunk in iterate_chunks(EVLR_HEADER.size + vlr.length):
                output_file.write(input_file.read(chunk.stop - chunk.start))
        output_file.seek(_WAVEFORM_OFFSET_POSITION)
        output_file.write(struct.pack("<Q", waveform_offset))
        if minor_version >= 4:
            output_file.write(struct.pack("<QI", first_offset, len(vlrs)))


def convert_to_las(table: PointTable, crs: pyproj.CRS | None, target: Path, additions: Additions) -> None:
    """Write `table` as LAS 1.4. A field that no standard field holds exactly becomes an extra field."""
    standard, extra = _assign_fields(table)
    header = laspy.LasHeader(version="1.4", point_format=7 if "red" in standard else 6)
    header.generating_software = "pixpoint"
    header.global_encoding.wkt = True
    is_usable = True if table.unusable is None else ~table.unusable
    low = np.nan_to_num([axis.min(initial=np.inf, where=is_usable) for axis in table.xyz.T], posinf=0)
    high = np.nan_to_num([axis.max(initial=-np.inf, where=is_usable) for axis in table.xyz.T], neginf=0)
    min_scales = [_MIN_SCALE_IN_DEGREES if crs is not None and crs.is_geographic else _MIN_SCALE] * 2 + [_MIN_SCALE]
    header.offsets = np.round((low + high) / 2)
    header.scales = np.maximum(10 ** np.ceil(np.log10((high - low + 2) / 4e9)), min_scales)
    if crs is not None:
        header.vlrs.append(_make_wkt_vlr(crs))
    if additions.class_names:
        header.vlrs.append(_make_class_names_vlr(b"", additions.class_names))

    def iterate_records() -> Iterator[tuple[slice, laspy.PackedPointRecord]]:
        for rows in iterate_chunks(len(table.xyz), _CHUNK_ROWS):
            points = laspy.PackedPointRecord.zeros(rows.stop - rows.start, header.point_format)
            for axis, name in enumerate("XYZ"):
                # Missing returns are clipped to the bounds, since the origin would need a coarser scale.
                clipped = table.xyz[rows, axis].clip(low[axis], high[axis])
                points.array[name] = np.rint((clipped - header.offsets[axis]) / header.scales[axis])
            points.array["bit_fields"] = 0x11  # return 1 of 1
            for name, values in standard.items():
                points[name] = values[rows] if name == "gps_time" else values[rows].astype(np.uint16)
            yield rows, points

    names = _rename_input_fields(list(extra), [*additions.fields, *header.point_format.dimension_names])
    fields = dict(zip(names, extra.values(), strict=True)) | dict(additions.fields)
    _write_points(target, header, [], replace(additions, fields=fields), iterate_records(), table.path)


def _assign_fields(table: PointTable) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the values of the standard fields, and those of the extra fields."""
    standard, converted = _convert_colours(table)
    number, count = map(table.find, RETURN_FIELDS[0])
    if number is not None and count is not None and _are_valid_returns(number, count):
        standard |= zip(RETURN_FIELDS[0], (number, count), strict=True)
        converted += [number, count]
    if table.unusable is not None:
        standard["withheld"] = table.unusable
    extra = {}
    for name, values in table.fields.items():
        key = normalise_field_name(name)
        if values.dtype.kind not in "iuf":
            log_message(f"{table.path}: the column '{name}' holds text, which LAS cannot store. It is not copied.")
        elif key not in standard and (key == "gps_time" or _are_integers_up_to(values, _FIELD_MAXIMA.get(key, -1))):
            standard[key] = values
        elif not any(values is other for other in converted):
            extra[name] = values
    for name in table.unread:
        log_message(f"{table.path}: the lists in '{name}' vary in length, which LAS cannot store. They are not copied.")
    return standard, extra


def _convert_colours(table: PointTable) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """Return the colours scaled to 16 bits, and the input fields for which that is lossless."""
    names = next((names for names in COLOUR_FIELDS if table.stack(names) is not None), None)
    if names is None or (rgb := table.stack(names)) is None:
        return {}, []
    scale = 65535 / estimate_colour_maximum(rgb)
    scaled = map_chunks(lambda chunk: np.rint(np.nan_to_num(chunk * scale).clip(0, 65535)).astype(np.uint16), rgb)
    lossless = [
        values for values in map(table.find, names) if values is not None and _are_integers_up_to(values, 65535)
    ]
    return dict(zip(COLOUR_FIELDS[0], scaled.T, strict=True)), lossless


def _are_valid_returns(number: np.ndarray, count: np.ndarray) -> bool:
    are_integers = all(_are_integers_up_to(values, _MAX_RETURN_COUNT) for values in (number, count))
    return are_integers and bool(((number >= 1) & (number <= count)).all())


def _are_integers_up_to(values: np.ndarray, maximum: int) -> bool:
    if maximum < 0 or values.dtype.kind not in "iuf" or not 0 <= values.min() <= values.max() <= maximum:
        return False
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())
