"""Reads rasters through GDAL, for band order, bit depth, nodata, masks and sidecar files.

It needs the 'geotiff' extra. rasterio is optional because its wheels bundle GEOS, which is LGPL.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.pixel_values import Pixels

if TYPE_CHECKING:
    from rasterio import DatasetReader

# By Pillow's format name. Other drivers, such as VRT, can refer to arbitrary files and URLs.
_DRIVERS = {"TIFF": "GTiff", "JPEG2000": "JP2OpenJPEG", "MPO": "JPEG"}
_DRIVERS |= {name: name for name in ("PNG", "JPEG", "BMP", "WEBP")}
_COLOUR_NAMES = ("red", "green", "blue")
_PIXEL_METADATA = re.compile(r"nodata|>\s*(red|green|blue|alpha)\s*<", re.IGNORECASE)


def is_installed() -> bool:
    return find_spec("rasterio") is not None


def affects_pixels(metadata_xml: str) -> bool:
    """Whether GDAL's XML metadata declares nodata or the role of a band, as opposed to statistics only."""
    return _PIXEL_METADATA.search(metadata_xml) is not None


def get_metadata_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.aux.xml")


def find_sidecars(path: Path) -> list[Path]:
    """Return the existing sidecar files that change how the pixels of the raster at `path` are read."""
    sidecars = [file for suffix in (".msk", ".MSK") if (file := path.with_name(path.name + suffix)).is_file()][:1]
    metadata_path = get_metadata_path(path)
    if metadata_path.is_file() and affects_pixels(metadata_path.read_text("latin-1")):
        sidecars.append(metadata_path)
    return sidecars


@contextmanager
def open_dataset(path: Path, image_format: str) -> Iterator["DatasetReader"]:
    if not is_installed():
        message = f"{path}: its georeference, nodata or band order needs the 'geotiff' extra: pip install rasterio."
        raise InputError(message)
    import rasterio

    for category in (rasterio.errors.NotGeoreferencedWarning, rasterio.errors.NodataShadowWarning):
        warnings.filterwarnings("ignore", category=category)
    with wrap_read_errors(path, "an image"), rasterio.open(path, driver=_DRIVERS[image_format]) as dataset:
        yield dataset


def read_raster(path: Path, image_format: str, **read_options: Any) -> Pixels:
    """Read the grey, palette or RGB bands. `read_options` are rasterio's `window` and `out_shape`."""
    with open_dataset(path, image_format) as dataset:
        roles = [role.name for role in dataset.colorinterp]
        indexes = _select_bands(roles, dataset.descriptions)
        values = dataset.read(indexes, **read_options)
        # One colour band may equal the nodata value by chance, so a pixel is nodata only if all of them are.
        is_nodata = ~dataset.read_masks(indexes, **read_options).any(axis=0)
        if "alpha" in roles:  # GDAL's mask omits the alpha band if there is a nodata value, or more than four bands.
            is_nodata |= dataset.read(roles.index("alpha") + 1, **read_options) == 0
        palette = is_transparent = None
        if roles[indexes[0] - 1] == "palette":
            colour_table = dataset.colormap(indexes[0])
            palette = np.zeros((np.iinfo(values.dtype).max + 1, 3), np.uint8)
            palette[list(colour_table)] = [colour[:3] for colour in colour_table.values()]
            is_transparent = np.isin(values[0], [index for index, colour in colour_table.items() if colour[3] == 0])
        bit_depth = int(dataset.tags(indexes[0], "IMAGE_STRUCTURE").get("NBITS", 0)) or None
    values = values[0] if len(values) == 1 else np.moveaxis(values, 0, -1)
    return Pixels(values, palette, is_nodata if is_nodata.any() else None, is_transparent, bit_depth)


def _select_bands(roles: list[str], descriptions: tuple[str | None, ...]) -> list[int]:
    """Return the 1-based indexes of red, green and blue; if they are not named, the first three bands, or the first."""
    for names in ([(description or "").strip().lower() for description in descriptions], roles):
        if set(_COLOUR_NAMES) <= set(names):
            return [names.index(name) + 1 for name in _COLOUR_NAMES]
    indexes = [index for index, role in enumerate(roles, 1) if role != "alpha"] or [1]
    return indexes[:3] if len(indexes) >= 3 else indexes[:1]
