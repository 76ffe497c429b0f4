"""The labels that `label` has imported from reviews and corrected clouds, as numbered CSV files per site.

Their coordinates come from the survey's own points. So unlike the user's label files they are matched tightly, and it
is no error if they miss a tile: it may have been replaced since.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from pixpoint.datasets.survey import Site
from pixpoint.datasets.survey.labels import label_nearest_points
from pixpoint.formats.clouds import read_points
from pixpoint.formats.clouds.frames import get_working_frame
from pixpoint.geometry.neighbours.neighbourhoods import estimate_spacing
from pixpoint.geometry.neighbours.tree import build_tree
from pixpoint.paging import map_chunks
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, Scene
from pixpoint.store.files import write_text
from pixpoint.store.labelling import get_labels_directory


@dataclass(frozen=True)
class ImportedLabels:
    output_directory: Path
    site: Site
    classes: ClassSet

    def write_file(self, origin: str, xyz: np.ndarray, raw_ids: np.ndarray) -> Path:
        """`xyz` is in the coordinates of the site's files. `origin` becomes part of the file's name."""
        text = io.StringIO()
        np.savetxt(text, np.column_stack([xyz, raw_ids]), "%.15g,%.15g,%.15g,%d", header="x,y,z,class", comments="")
        numbers = [int(path.name[:6]) for path in self._list_paths()]
        path = self._directory / f"{max(numbers, default=0) + 1:06d}-{origin}.csv"
        write_text(path, text.getvalue())
        return path

    def add_to_scene(self, tile: Scene) -> Scene:
        paths = self._list_paths()
        if not paths or tile.read_cloud is None:
            return tile
        return replace(tile, files=(*tile.files, *paths), read_cloud=partial(self._read_cloud, tile.read_cloud))

    @property
    def _directory(self) -> Path:
        return get_labels_directory(self.output_directory, self.site.name)

    def _list_paths(self) -> list[Path]:
        return sorted(self._directory.glob("[0-9]" * 6 + "-*.csv"))

    @cached_property
    def _points(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The working coordinates and class indices of each file. An id that no class has any more is ignored."""
        frame = get_working_frame(self.site.files.source())
        classes = replace(self.classes, ignored=None)
        tables = map(read_points, self._list_paths())
        return [(frame.points(table.xyz), classes.to_index(table.ids("class"), table.path)) for table in tables]

    def _read_cloud(self, read_cloud: Callable[[], Cloud]) -> Cloud:
        """Imported labels override all others, and a later file overrides an earlier one."""
        cloud = read_cloud()
        given = np.broadcast_to(np.uint8(NO_LABEL), len(cloud)) if cloud.labels is None else cloud.labels
        labels = map_chunks(np.copy, given)
        tree = build_tree(cloud.xyz)
        tolerance = (estimate_spacing(tree) or 1.0) / 2
        for xyz, imported in self._points:
            has_class = imported != NO_LABEL
            label_nearest_points(tree, labels, xyz[has_class], imported[has_class], tolerance)
        return replace(cloud, labels=labels)
