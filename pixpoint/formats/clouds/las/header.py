"""The header of a LAS file, with its variable-length records (VLRs) and extra field descriptors as raw bytes."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.clouds.points import MAX_POINTS

VlrKey = tuple[bytes, int]  # user id and record id
EXTRA_BYTES = (b"LASF_Spec", 4)
CLASS_NAMES = (b"LASF_Spec", 0)
WAVEFORMS = (b"LASF_Spec", 65535)
LASZIP = (b"laszip encoded", 22204)
WKT = (b"LASF_Projection", 2112)
GEO_KEYS = (b"LASF_Projection", 34735)
GEO_DOUBLES = (b"LASF_Projection", 34736)
GEO_TEXT = (b"LASF_Projection", 34737)

MAX_NAME_BYTES = 32
EVLR_HEADER = struct.Struct("<2x16sHQ32s")
_VLR_HEADER = struct.Struct("<2x16sHH32s")
_DESCRIPTOR = struct.Struct("<2xBB32s76x3d3d32x")  # type, options, name, scales, offsets
_TYPES = [*map(np.dtype, ("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f4", "<f8"))]  # numbered from 1
_SCALE_BIT = 8
_OFFSET_BIT = 16
_MAX_POINTS_PER_BYTE = 1000  # of LAZ. Only a perfect grid comes near.


@dataclass(frozen=True)
class Vlr:
    key: VlrKey
    description: bytes
    offset: int  # of its data in the file
    length: int
    is_extended: bool  # An extended VLR follows the points.


@dataclass(frozen=True)
class ExtraField:
    name: str
    dtype: np.dtype
    descriptor: bytes  # as stored, with its limits, no-data value and description
    scales: np.ndarray | None = None
    offsets: np.ndarray | None = None

    @classmethod
    def from_dtype(cls, name: str, dtype: np.dtype) -> "ExtraField":
        dtype = dtype.newbyteorder("<")
        return cls(name, dtype, _DESCRIPTOR.pack(_TYPES.index(dtype) + 1, 0, b"", *[0.0] * 6))

    def encode_descriptor(self) -> bytes:
        return self.descriptor[:4] + self.name.encode().ljust(MAX_NAME_BYTES, b"\0") + self.descriptor[36:]


@dataclass(frozen=True)
class Header:
    path: Path
    public: laspy.LasHeader  # without VLRs, so that all extra fields are one byte array to laspy
    points_offset: int
    vlrs: list[Vlr]
    extra_fields: list[ExtraField]

    def read_vlrs(self, key: VlrKey) -> list[bytes]:
        return [self.read_vlr(vlr) for vlr in self.vlrs if vlr.key == key]

    def read_vlr(self, vlr: Vlr) -> bytes:
        with self.path.open("rb") as file:
            file.seek(vlr.offset)
            return file.read(vlr.length)


def read_header(path: Path) -> Header:
    with wrap_read_errors(path, "a point cloud"), path.open("rb") as file:
        size, start = path.stat().st_size, file.read(104)
        if not start.startswith(b"LASF"):
            raise ValueError("it does not begin with 'LASF', as a LAS or LAZ file does")
        header_size, points_offset, vlr_count = struct.unpack_from("<HII", start.ljust(104), 94)
        if not 227 <= header_size <= points_offset <= size:
            raise InputError(f"{path}: truncated or damaged. Its header has an offset beyond the end of the file.")
        without_vlrs = start[:96] + struct.pack("<II", header_size, 0) + file.read(header_size - 104)
        public = laspy.LasHeader.read_from(io.BytesIO(without_vlrs))
        if not public.point_count:  # Some writers of LAS 1.4 fill only the legacy count.
            (public.point_count,) = struct.unpack_from("<I", without_vlrs, 107)
        vlrs = list(_iterate_vlrs(file, header_size, points_offset, vlr_count, _VLR_HEADER))
        if public.number_of_evlrs:
            vlrs += _iterate_vlrs(file, public.start_of_first_evlr, size, public.number_of_evlrs, EVLR_HEADER)
        elif public.global_encoding.waveform_data_packets_internal and public.start_of_waveform_data_packet_record:
            vlrs += _iterate_vlrs(file, public.start_of_waveform_data_packet_record, size, 1, EVLR_HEADER)
        _validate_public_header(path, public, size - points_offset)
        header = Header(path, public, points_offset, vlrs, [])
        descriptors = b"".join(header.read_vlrs(EXTRA_BYTES))
        return replace(header, extra_fields=_parse_extra_fields(descriptors, public.point_format.num_extra_bytes))


def _validate_public_header(path: Path, public: laspy.LasHeader, data_size: int) -> None:
    capacity = (
        data_size * _MAX_POINTS_PER_BYTE if public.are_points_compressed else data_size // public.point_format.size
    )
    if public.point_count > min(capacity, MAX_POINTS):
        raise InputError(
            f"{path}: truncated or too large. It declares {public.point_count:,} points, which is more than the file "
            f"can hold or than the limit of {MAX_POINTS:,}."
        )
    if not (np.isfinite([public.scales, public.offsets]).all() and public.scales.all()):
        raise InputError(f"{path}: damaged. The scales or offsets in its header are zero or not numbers.")


def _iterate_vlrs(file: BinaryIO, offset: int, end: int, count: int, layout: struct.Struct) -> Iterator[Vlr]:
    for _ in range(count):
        if offset + layout.size > end:  # Some writers declare more VLRs than they store.
            return
        file.seek(offset)
        user_id, record_id, length, description = layout.unpack(file.read(layout.size))
        offset += layout.size
        if offset + length > end:
            raise ValueError("it is truncated or damaged: a variable-length record is longer than its section")
        yield Vlr((_strip_nulls(user_id), record_id), _strip_nulls(description), offset, length, layout is EVLR_HEADER)
        offset += length


def _strip_nulls(text: bytes) -> bytes:
    return text.partition(b"\0")[0]


def _parse_extra_fields(data: bytes, byte_count: int) -> list[ExtraField]:
    """Return uniquely named fields that cover the `byte_count` bytes after the standard fields of a point."""
    # A second VLR may repeat the first, and a program may have dropped fields but kept their descriptors.
    descriptors = iter(dict.fromkeys(data[i : i + _DESCRIPTOR.size] for i in range(0, len(data), _DESCRIPTOR.size)))
    fields: list[ExtraField] = []
    while byte_count:
        untyped = _DESCRIPTOR.pack(0, min(byte_count, 255), b"ExtraBytes", *[0.0] * 6)
        fields.append(_parse_descriptor(next(descriptors, untyped), {field.name for field in fields}))
        byte_count -= fields[-1].dtype.itemsize
        if byte_count < 0:
            raise ValueError(f"its point records are too short for the extra field '{fields[-1].name}'")
    return fields


def _parse_descriptor(descriptor: bytes, used_names: set[str]) -> ExtraField:
    type_code, options, stored_name, *numbers = _DESCRIPTOR.unpack(descriptor)
    name = _strip_nulls(stored_name).decode(errors="replace") or "unnamed"
    while name in used_names:
        name += "_"
    if type_code == 0:  # `options` untyped bytes
        return ExtraField(name, np.dtype("u1" if options == 1 else ("u1", options)), descriptor)
    if type_code > 3 * len(_TYPES):
        raise ValueError(f"its extra field '{name}' has the unknown type {type_code}")
    length, base_type = (type_code - 1) // len(_TYPES) + 1, _TYPES[(type_code - 1) % len(_TYPES)]
    scales = np.array(numbers[:length]) if options & _SCALE_BIT else None
    offsets = np.array(numbers[3 : 3 + length]) if options & _OFFSET_BIT else None
    return ExtraField(name, np.dtype((base_type, length)) if length > 1 else base_type, descriptor, scales, offsets)


def view_extra_fields(points: laspy.PackedPointRecord, fields: Sequence[ExtraField]) -> list[np.ndarray]:
    """Return a writable view of each of `fields`, which are the last ones in the records of `points`."""
    sizes = [field.dtype.itemsize for field in fields]
    offsets = [points.array.itemsize - sum(sizes[index:]) for index in range(len(fields))]
    return [points.array.getfield(field.dtype, offset) for field, offset in zip(fields, offsets, strict=True)]
