"""The files of one survey, as a dataset.yaml or a command names them."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from pixpoint.datasets.camera_heights import require_same_heights
from pixpoint.datasets.survey.tiles import (
    find_reference_tile,
    find_tiles,
    get_tile_names,
    is_directory_or_pattern,
    select_tiles,
)
from pixpoint.errors import InputError
from pixpoint.formats.cameras import CameraSource, read_views
from pixpoint.formats.clouds import CloudSource, read_cloud
from pixpoint.formats.clouds.frames import get_working_frame, read_crs, resolve_georeference
from pixpoint.formats.masks import MaskOptions
from pixpoint.scene import ClassSet, Neighbour, View


@dataclass(frozen=True)
class SurveyFiles:
    """One cloud with its cameras, images and masks."""

    cloud: Path  # a file, or a directory or pattern of tiles
    cameras: CameraSource | None
    images: Path | None = None
    masks: Path | None = None
    reading: CloudSource = CloudSource(Path())  # the reading options of every tile; its path is not used
    mask_options: MaskOptions = MaskOptions()

    @property
    def is_tiled(self) -> bool:
        return is_directory_or_pattern(self.cloud)

    @cached_property
    def tiles(self) -> dict[str, Path]:
        """The paths by tile name. A cloud in one file has one tile."""
        paths = find_tiles(self.cloud)
        names = dict(zip(paths, get_tile_names(paths), strict=True))
        return {names[path]: path for path in (select_tiles(paths, self.reading) if self.is_tiled else paths)}

    @cached_property
    def _reference_tile(self) -> Path:
        return find_reference_tile(list(self.tiles.values()), self.reading) if self.is_tiled else self.cloud

    def source(self, tile: Path | None = None) -> CloudSource:
        """Return the source of `tile`, by default of the tile that gives the site its CRS."""
        return replace(self.reading, path=tile or self._reference_tile, anchor=self._reference_tile)

    def with_working_unit(self, metres: float | None) -> "SurveyFiles":
        """Return a copy whose tiles are scaled to a unit `metres` long, by default to that of the reference tile."""
        return replace(self, reading=replace(self.reading, working_unit=metres or self.unit))

    @cached_property
    def unit(self) -> float | None:
        """The working unit in metres, or None if it is unknown."""
        try:
            return get_working_frame(self.source()).metres
        except InputError:  # Reading the cloud reports it, with all other damaged files.
            return None

    @cached_property
    def reading_key(self) -> dict[str, object]:
        """The reading options that affect the points, for cache keys. Empty if the points are not transformed."""
        options = asdict(self.reading) | {"path": None, "anchor": None}
        with suppress(InputError):
            if not self.reading.columns and all(
                get_working_frame(self.source(t)).forward is None for t in self.tiles.values()
            ):
                return {}
            if any(read_crs(replace(self.reading, path=tile)) is None for tile in self.tiles.values()):
                options["anchor_units"] = resolve_georeference(self.source()).units if self.is_tiled else None
        return {name: value for name, value in options.items() if value is not None}

    def list_neighbours(self, is_tile: bool) -> list[Neighbour]:
        """Return the tiles as neighbours of each other if `is_tile`, and else of another cloud of the site."""
        reading = str(self.reading_key)
        return [
            Neighbour(tile, partial(read_cloud, self.source(tile)), reading, is_tile) for tile in self.tiles.values()
        ]

    def views(self, every_image: bool = False, classes: ClassSet | None = None) -> tuple[View, ...]:
        """Read the views. `classes` maps the names of a label map to raw ids."""
        if self.cameras is None:
            return ()
        cameras = replace(self.cameras, images=self.images, masks=self.masks)
        clouds = [self.source(), *(self.source(tile) for tile in self.tiles.values() if tile != self._reference_tile)]
        views = tuple(read_views(cameras, clouds, every_image, self.mask_options, classes))
        require_same_heights(self.source(), self.list_neighbours(is_tile=True), views, cameras.height_offset)
        return views
