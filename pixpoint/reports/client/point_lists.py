"""The rows of next.csv, check.csv and review.json. `class` is empty until the user has answered."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyproj
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from pixpoint.formats.crs import is_map_crs
from pixpoint.reports.render.table import escape_formula

NEXT_COLUMNS = ("scene", "x", "y", "z", "radius", "reason", "class")
CHECK_COLUMNS = ("scene", "x", "y", "z", "class", "number", "group", "group_points", "survey_points", "class_set")

_Coordinate = Annotated[str, Field(pattern=r"^-?[0-9]{1,13}\.[0-9]{1,9}$")]


class PointRow(BaseModel, serialize_by_alias=True):
    """A point in the coordinates of its scene's files."""

    scene: str
    x: _Coordinate
    y: _Coordinate
    z: _Coordinate
    class_id: int | None = Field(default=None, alias="class", ge=0, le=255)  # raw id, or 255 for none of the classes

    @property
    def xyz(self) -> np.ndarray:
        return np.array([self.x, self.y, self.z], float)


class LocationRow(PointRow):
    radius: float
    reason: str


class CheckRow(PointRow):
    """Each row says what it was sampled from, so that a copy that is saved or restored later can be validated."""

    number: PositiveInt
    group: NonNegativeInt  # the stratum. A class name would reveal the prediction.
    group_points: NonNegativeInt
    survey_points: NonNegativeInt | None
    class_set: str = Field(pattern=r"^c[0-9a-f]+$")


class Review(BaseModel):
    """The file that review.html saves. It has all check rows, answered or not."""

    checks: list[CheckRow]
    locations: list[LocationRow]


def format_position(scene: str, xyz: np.ndarray, crs: pyproj.CRS | None) -> dict[str, str]:
    """Return the fields of a PointRow, to a tenth of a millimetre even in degrees."""
    digits = 9 if crs is not None and crs.is_geographic else 4
    return {"scene": scene, "x": f"{xyz[0]:.{digits}f}", "y": f"{xyz[1]:.{digits}f}", "z": f"{xyz[2]:.4f}"}


def format_csv(columns: Sequence[str], rows: Sequence[dict[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: escape_formula(cell) if isinstance(cell, str) else cell for name, cell in row.items()})
    return text.getvalue()


def format_geojson(locations: Sequence[LocationRow], crs_by_scene: dict[str, pyproj.CRS | None]) -> str:
    """In degrees, as the format requires, for a scene with a CRS. Heights remain the cloud's."""
    features = []
    for rank, location in enumerate(locations, 1):
        x, y, z = location.xyz.tolist()
        crs = crs_by_scene[location.scene]
        if is_map_crs(crs):
            x, y = pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True).transform(x, y)
        properties = {"rank": rank} | location.model_dump(exclude={"x", "y", "z"})
        geometry = {"type": "Point", "coordinates": [x, y, z]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return json.dumps({"type": "FeatureCollection", "features": features}, indent=1, ensure_ascii=False)
