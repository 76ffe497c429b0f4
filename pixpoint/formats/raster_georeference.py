"""The georeference of a raster file, from its tags, an .aux.xml file or a world file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyproj

from pixpoint.errors import wrap_read_errors
from pixpoint.formats import gdal
from pixpoint.formats.crs import is_map_crs
from pixpoint.formats.rasters import read_image_header
from pixpoint.formats.text import read_lines, read_numbers


@dataclass(frozen=True)
class RasterGeoreference:
    path: Path
    width: int
    height: int
    to_map: np.ndarray  # (2, 3), from (column, row, 1), with the origin at the top-left corner
    crs: pyproj.CRS | None

    def transform_pixels(self, pixels: np.ndarray, target_crs: pyproj.CRS | None) -> np.ndarray:
        """Map (..., 2) columns and rows to `target_crs`. An unknown CRS is taken to equal the other."""
        points = pixels @ self.to_map[:, :2].T + self.to_map[:, 2]
        if not (is_map_crs(self.crs) and is_map_crs(target_crs)):
            return points
        transformer = pyproj.Transformer.from_crs(self.crs, target_crs, always_xy=True)
        return np.stack(transformer.transform(points[..., 0], points[..., 1]), axis=-1)


def read_georeference(path: Path) -> RasterGeoreference | None:
    """Return None if the file has none. Its tags take precedence over a world file, as in GDAL."""
    suffix = path.suffix.lower()
    world_file = find_sidecar(path, f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld")
    may_be_tagged = suffix in (".tif", ".tiff", ".jp2") or gdal.get_metadata_path(path).is_file()
    if may_be_tagged and (gdal.is_installed() or (not world_file and read_image_header(path).has_geotags)):
        with gdal.open_dataset(path, read_image_header(path).format) as dataset:
            if not dataset.transform.is_identity:
                crs = pyproj.CRS.from_wkt(dataset.crs.to_wkt()) if dataset.crs else read_prj_file(path)
                to_map = np.reshape(dataset.transform[:6], (2, 3))
                return RasterGeoreference(path, dataset.width, dataset.height, to_map, crs)
    if not world_file:
        return None
    to_map = read_numbers(world_file, "a world file", 6).reshape(3, 2).T
    to_map[:, 2] -= to_map[:, :2].sum(axis=1) / 2  # A world file has its origin at the centre of the first pixel.
    return RasterGeoreference(path, *read_image_header(path).size, to_map, read_prj_file(path))


def find_sidecar(path: Path, *suffixes: str) -> Path | None:
    candidates = (path.with_suffix(cased) for suffix in suffixes for cased in (suffix, suffix.upper()))
    return next((file for file in candidates if file.is_file()), None)


def read_prj_file(data_path: Path) -> pyproj.CRS | None:
    if (path := find_sidecar(data_path, ".prj")) is None:
        return None
    with wrap_read_errors(path, "a coordinate system"):
        return pyproj.CRS.from_user_input(" ".join(read_lines(path, "a coordinate system")))
