"""Decodes image files at their full bit depth and without applying EXIF orientation: whole, or a window.

Pillow decodes 8-bit images. It would truncate deeper colour images, which go to tifffile and imagecodecs.
"""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats import gdal
from pixpoint.formats.pixel_values import Pixels

MAX_PIXELS = 1_200_000_000
Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below the size of aerial images. MAX_PIXELS replaces it.

# By EXIF orientation: the transpose from the stored to the upright image, and its inverse.
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TO_STORED = TO_UPRIGHT | {6: TO_UPRIGHT[8], 8: TO_UPRIGHT[6]}

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY_OR_RGB = (1, 2)  # values of the TIFF tag PhotometricInterpretation
_ALPHA_SAMPLES = (1, 2)  # values of the TIFF tag ExtraSamples
_MAX_TIFF_PAGES = 32  # An internal mask follows the image, or its overviews.
_OVERVIEW_SIDE = 1024
_decoding_lock = threading.Lock()  # so that the windows of one image share one decoding


@dataclass(frozen=True)
class ImageHeader:
    path: Path
    size: tuple[int, int]  # width and height, as stored
    orientation: int  # the EXIF value
    format: str  # Pillow's name
    is_deep: bool  # It has samples that Pillow would truncate to 8 bits, or cannot read.
    content: bytes | None = None  # of an image that is embedded in `path`
    mask_content: bytes | None = None  # an E57's PNG file that is 0 where `content` has no data
    may_be_transparent: bool = False  # It has an alpha band, a transparent colour, or floats that may be NaN.
    needs_gdal: bool = False  # It declares nodata, a mask or a band order that only GDAL reads.
    has_geotags: bool = False

    @property
    def may_have_invalid_pixels(self) -> bool:
        return self.may_be_transparent or self.needs_gdal or self.mask_content is not None

    @property
    def swaps_axes(self) -> bool:
        """Whether the upright image has the width and height exchanged."""
        return self.orientation in (5, 6, 7, 8)


@contextmanager
def _open_file(path: Path, content: bytes | None) -> Iterator[BinaryIO]:
    with wrap_read_errors(path, "an image"), path.open("rb") if content is None else io.BytesIO(content) as file:
        yield file


def read_image_header(path: Path, content: bytes | None = None) -> ImageHeader:
    with _open_file(path, content) as file:
        start = file.read(26)
        file.seek(0)
        header = (
            _read_tiff_header(path, file)
            if start.startswith(_TIFF_SIGNATURES)
            else _read_pillow_header(path, file, start)
        )
        needs_gdal = content is None and (header.needs_gdal or bool(gdal.find_sidecars(path)))
    return replace(header, content=content, needs_gdal=needs_gdal)


def _read_pillow_header(path: Path, file: BinaryIO, start: bytes) -> ImageHeader:
    with Image.open(file) as image:
        # For a PNG without EXIF before its pixels, getexif would decode the whole image.
        has_exif = image.format != "PNG" or "exif" in image.info
        return ImageHeader(
            path,
            image.size,
            image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1,
            image.format or "",
            is_deep=image.format == "PNG" and start[24] == 16,
            may_be_transparent=image.has_transparency_data,
            needs_gdal=image.format == "JPEG" and _has_appended_mask(file),
            has_geotags=image.format == "JPEG2000",
        )


def _read_tiff_header(path: Path, file: BinaryIO) -> ImageHeader:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if min(page.imagewidth, page.imagelength) < 1:
            raise ValueError("it has no pixels")
        has_mask = any(other.aspage().is_mask for other in islice(tiff.pages, 1, _MAX_TIFF_PAGES))
        has_metadata = "GDAL_NODATA" in page.tags or gdal.affects_pixels(str(page.tags.valueof("GDAL_METADATA", "")))
        is_float = page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
        return ImageHeader(
            path,
            (page.imagewidth, page.imagelength),
            int(page.tags.valueof(ExifTags.Base.Orientation, 1)),
            "TIFF",
            is_deep=page.bitspersample >= 8 and page.photometric in _GREY_OR_RGB,
            may_be_transparent=is_float or any(sample in _ALPHA_SAMPLES for sample in page.extrasamples),
            needs_gdal=has_mask or has_metadata,
            has_geotags="ModelTiepointTag" in page.tags or "ModelTransformationTag" in page.tags,
        )


def _has_appended_mask(file: BinaryIO) -> bool:
    """GDAL stores a JPEG's mask after the end-of-image marker, and the mask's offset in the last four bytes."""
    end = file.seek(-4, io.SEEK_END)
    offset = int.from_bytes(file.read(4), "little")
    if not 2 <= offset < end:
        return False
    file.seek(offset - 2)
    return file.read(2) == b"\xff\xd9"


def _require_pixel_limit(header: ImageHeader) -> None:
    width, height = header.size
    if width * height > MAX_PIXELS:
        raise InputError(f"{header.path}: {width} x {height} is over the limit of {MAX_PIXELS:,} pixels.")


@contextmanager
def open_pillow_image(header: ImageHeader) -> Iterator[Image.Image]:
    """Open an image that is not deep."""
    _require_pixel_limit(header)
    with _open_file(header.path, header.content) as file, Image.open(file) as image:
        if header.format == "TIFF" and header.orientation in TO_STORED:
            image.load()  # Pillow applies the orientation of a TIFF on loading.
            yield image.transpose(TO_STORED[header.orientation])
        else:
            yield image


def read_pixels(header: ImageHeader) -> Pixels:
    _require_pixel_limit(header)
    if header.needs_gdal:
        return gdal.read_raster(header.path, header.format)
    if not header.is_deep:
        with open_pillow_image(header) as image:
            return _convert_pillow_image(image)
    with _open_file(header.path, header.content) as file:
        if header.format != "PNG":
            return _decode_tiff(file, header.size)
        import imagecodecs

        values = imagecodecs.png_decode(file.read())
        return Pixels(values, is_transparent=values[..., -1] == 0 if header.may_be_transparent else None)


def _convert_pillow_image(image: Image.Image) -> Pixels:
    is_transparent = np.asarray(image.convert("RGBA").getchannel("A")) == 0 if image.has_transparency_data else None
    palette = None
    if image.mode in ("P", "PA"):
        palette = np.zeros((256, 3), np.uint8)
        palette.flat[: len(image.getpalette() or [])] = image.getpalette()
        image = image.getchannel(0) if image.mode == "PA" else image
    elif image.mode in ("CMYK", "YCbCr"):
        image = image.convert("RGB")
    return Pixels(np.array(image), palette, is_transparent=is_transparent)


def _decode_tiff(file: BinaryIO, size: tuple[int, int]) -> Pixels:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.size > 8 * MAX_PIXELS or page.imagedepth > 1:
            raise ValueError("it has too many bands or layers")
        values = page.asarray(maxworkers=1)
    if page.axes == "SYX":
        values = np.moveaxis(values, 0, -1)
    if values.shape[:2] != size[::-1] or values.ndim > 3 or values.dtype.kind not in "iuf":
        raise ValueError("its pixels are missing, or are not real numbers")
    extra_samples = enumerate(page.extrasamples, -len(page.extrasamples))
    alpha_index = next((index for index, sample in extra_samples if sample in _ALPHA_SAMPLES), None)
    return Pixels(
        values,
        is_transparent=None if alpha_index is None else values[..., alpha_index] == 0,
        bit_depth=page.bitspersample if page.bitspersample < 8 * values.itemsize else None,
    )


def read_window(header: ImageHeader, rows: slice, columns: slice) -> Pixels:
    """GDAL decodes only the window of a TIFF or JPEG 2000. Any other image is decoded whole, and cached."""
    if not _supports_windows(header):
        return _read_all_pixels(header).select((rows, columns))
    return gdal.read_raster(header.path, header.format, window=((rows.start, rows.stop), (columns.start, columns.stop)))


def read_overview(header: ImageHeader) -> Pixels:
    """Subsample an image of any size to at most _OVERVIEW_SIDE pixels a side."""
    return _read_overview_cached(header, _get_modification_times(header))


@lru_cache(maxsize=8)
def _read_overview_cached(header: ImageHeader, _modified: tuple[int, ...]) -> Pixels:
    width, height = header.size
    if _supports_windows(header):
        return gdal.read_raster(
            header.path, header.format, out_shape=tuple(np.minimum((height, width), _OVERVIEW_SIDE))
        )
    step = max(width, height) // _OVERVIEW_SIDE + 1
    return _read_all_pixels(header).select(np.ix_(range(0, height, step), range(0, width, step)))


def _supports_windows(header: ImageHeader) -> bool:
    return header.format in ("TIFF", "JPEG2000") and gdal.is_installed()


def _read_all_pixels(header: ImageHeader) -> Pixels:
    with _decoding_lock:
        return _read_pixels_cached(header, _get_modification_times(header))


@lru_cache(maxsize=2)  # an image and its mask
def _read_pixels_cached(header: ImageHeader, _modified: tuple[int, ...]) -> Pixels:
    return read_pixels(header)


def _get_modification_times(header: ImageHeader) -> tuple[int, ...]:
    return tuple(path.stat().st_mtime_ns for path in (header.path, *gdal.find_sidecars(header.path)))
