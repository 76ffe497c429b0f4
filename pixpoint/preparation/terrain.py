"""The results of ground filtering that can be delivered with a cloud."""

from typing import NamedTuple

import numpy as np

from pixpoint.formats.clouds import CloudSource, expand_to_file_rows
from pixpoint.formats.clouds.frames import get_working_frame, resolve_georeference
from pixpoint.paging import map_chunks
from pixpoint.preparation.tiles import PreparedScene


class Terrain(NamedTuple):
    """A row per point of a file. Both are 0 for a withheld point."""

    height: np.ndarray  # float32, above the ground surface, in the unit of the file's z
    noise: np.ndarray  # int8: -1 for low noise, 1 for high noise, else 0


def read_terrain(scene: PreparedScene, source: CloudSource) -> Terrain:
    """`scene` was prepared from `source`."""
    rows = slice(scene.summary["rows"])
    units, working_unit = resolve_georeference(source).units, get_working_frame(source).metres
    scale = np.float32(working_unit / units[1] if units and working_unit else 1)
    height = map_chunks(lambda chunk: chunk * scale, scene.arrays["raw_ground_height"][rows])
    noise = scene.to_raw(scene.arrays["noise"], 0)[rows]
    return Terrain(expand_to_file_rows(source, height, 0), expand_to_file_rows(source, noise, 0))
