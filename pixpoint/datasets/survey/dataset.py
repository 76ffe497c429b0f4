"""Builds the scenes of a dataset.yaml."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pixpoint.datasets.base import Dataset
from pixpoint.datasets.sites import measure_scale_profile
from pixpoint.datasets.splitting import split_site
from pixpoint.datasets.survey.cloud_reader import CloudReader, Lifting
from pixpoint.datasets.survey.description import RECIPE_KEYS, Description, SceneEntry
from pixpoint.datasets.survey.files import SurveyFiles
from pixpoint.datasets.survey.labels import LabelFile, LabelFiles, find_class_index
from pixpoint.datasets.survey.linking import find_linked_scenes, find_scenes_sharing_masks
from pixpoint.datasets.survey.tiles import is_directory_or_pattern, match_glob, resolve_user_path
from pixpoint.datasets.units import require_same_unit
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.formats.cameras import CameraSource
from pixpoint.formats.cameras.pose_table import PoseOptions
from pixpoint.formats.clouds import CLOUD_SUFFIXES, CloudSource
from pixpoint.formats.clouds.points import normalise_field_name
from pixpoint.formats.masks import MaskOptions
from pixpoint.formats.text import normalise_keys, read_yaml
from pixpoint.formats.vectors import VECTOR_SUFFIXES, list_vector_files
from pixpoint.scene import NO_LABEL, ClassSet, Neighbour, Scene, View


@dataclass(frozen=True)
class Site:
    """One entry under `scenes`, before any split."""

    name: str
    files: SurveyFiles
    label_field: str
    tiles: list[Scene]  # in the order of `files.tiles`


class Survey(Dataset[Any]):
    @cached_property
    def path(self) -> Path:
        if self.data is None:
            raise InputError("Give the path of a dataset.yaml in place of a benchmark's name, or with --data.")
        return self.data / "dataset.yaml" if self.data.is_dir() else self.data

    @cached_property
    def description(self) -> Description:
        document = read_yaml(self.path, "a dataset description")
        return Description.parse({k: v for k, v in document.items() if k not in RECIPE_KEYS}, str(self.path))

    @cached_property
    def classes(self) -> ClassSet:  # type: ignore[override]
        table, ignore = self.description.classes, self.description.ignore
        raw_id, count = Counter([*(raw for ids in table.values() for raw in set(ids)), *set(ignore)]).most_common(1)[0]
        if count > 1:
            raise InputError(f"{self.path}: the id {raw_id} is listed twice, under 'classes' or 'ignore'.")
        if any(NO_LABEL in ids for ids in table.values()):
            raise InputError(f"{self.path}: the id {NO_LABEL} means 'no label', so no class can have it.")
        has_las_codes = normalise_field_name(self.description.label_field) == "classification"  # 1 is unclassified.
        return ClassSet.of(table, (*ignore, *[1] * has_las_codes, -1, 0, NO_LABEL, 65535))

    @cached_property
    def working_unit(self) -> float | None:
        """The first known unit of a cloud, in metres. All clouds are read in it."""
        return next((files.unit for files in self._files if files.unit), None)

    def scenes(self) -> list[Scene]:
        scenes = []
        for split, site in zip(self._splits, self._build_sites(self._splits, "if unlabelled"), strict=True):
            scenes += split_site(site.tiles, self.description.buffer) if split == "auto" else site.tiles
        return scenes

    def list_unsplit_scenes(self) -> list[Scene]:
        """Return the scenes for cross-validation, in which a site with `split: auto` is train as a whole."""
        sites = self._build_sites(["train" if split == "auto" else split for split in self._splits], "if unlabelled")
        return [tile for site in sites for tile in site.tiles]

    def sites(self) -> list[Site]:
        """Return the sites for labelling the survey itself: every tile is a train scene, with all its labels."""
        return self._build_sites(["train"] * len(self._entries), "always")

    def get_cloud_source(self, tile: Path) -> CloudSource:
        """Return how `tile`, the first of a scene's files, is read."""
        files = next(files for files in self._files if tile in files.tiles.values())
        return files.with_working_unit(self.working_unit).source(tile)

    @cached_property
    def _entries(self) -> list[SceneEntry]:
        return [
            SceneEntry.parse(normalise_keys(values), f"{self.path}, scene {number}").apply_defaults(self.description)
            for number, values in enumerate(self.description.scenes, 1)
        ]

    @cached_property
    def _splits(self) -> list[str]:
        splits: list[str] = [entry.split or ("auto" if len(self._entries) == 1 else "") for entry in self._entries]
        if "" in splits:
            raise InputError(f"{self.path}, scene {splits.index('') + 1}: give its split: train, val, test or auto.")
        return splits

    @cached_property
    def _files(self) -> list[SurveyFiles]:
        return [self._resolve_files(number, entry) for number, entry in enumerate(self._entries, 1)]

    def _resolve_path(self, text: str | None) -> Path | None:
        return resolve_user_path(self.path.parent, text) if text else None

    def _resolve_files(self, number: int, entry: SceneEntry) -> SurveyFiles:
        if (entry.images or entry.masks) and not entry.cameras:
            raise InputError(f"{self.path}, scene {number}: 'images' and 'masks' go together with 'cameras'.")
        cloud, cameras = resolve_user_path(self.path.parent, entry.cloud), None
        if path := self._resolve_path(entry.cameras):
            poses = PoseOptions(entry.angle_unit, entry.zero_pitch, entry.pose_columns)
            cameras = CameraSource(
                path, self._resolve_path(entry.calibration), entry.crs, entry.height_offset, poses=poses
            )
        return SurveyFiles(
            cloud,
            cameras,
            self._resolve_path(entry.images),
            self._resolve_path(entry.masks),
            CloudSource(cloud, entry.crs, entry.units, entry.up, entry.columns),
            MaskOptions(self._resolve_path(entry.label_map), entry.masks_drawn_on),
        )

    def _build_sites(self, splits: list[str], lifting: Lifting) -> list[Site]:
        name, count = Counter(entry.name or entry.cloud for entry in self._entries).most_common(1)[0]
        if count > 1:
            raise InputError(f"{self.path}: {count} scenes are named '{name}'.")
        files = [scene_files.with_working_unit(self.working_unit) for scene_files in self._files]
        views = [scene_files.views(every_image=True, classes=self.classes) for scene_files in files]
        clouds = [scene_files.list_neighbours(is_tile=False) for scene_files in files]
        self._require_one_unit(files, clouds)
        mask_sharers = find_scenes_sharing_masks(views)
        sites = []
        for i, links in enumerate(find_linked_scenes(clouds, views)):
            linked = [cloud for link in links for cloud in clouds[link] if cloud.path not in files[i].tiles.values()]
            shares_masks = i in mask_sharers and not linked
            sites.append(
                self._build_site(self._entries[i], files[i], views[i], linked, splits[i], lifting, shares_masks)
            )
        return sites

    def _require_one_unit(self, files: list[SurveyFiles], clouds: list[list[Neighbour]]) -> None:
        """A cloud without a known unit is not scaled, so compare it with the one that sets `working_unit`."""
        reference = next((index for index, scene_files in enumerate(files) if scene_files.unit), 0)
        for index, scene_files in enumerate(files):
            if index == reference or scene_files.unit:
                continue
            try:
                profile, reference_profile = (measure_scale_profile(clouds[n]) for n in (index, reference))
            except InputError:  # Preparation reports it, with all other damaged files.
                continue
            remedy = f"Give 'units' in {self.path}: for each scene, or once for all if they have the same."
            name, reference_name = str(scene_files.cloud), str(files[reference].cloud)
            require_same_unit(name, profile, None, reference_name, reference_profile, files[reference].unit, remedy)

    def _build_site(
        self,
        entry: SceneEntry,
        files: SurveyFiles,
        views: tuple[View, ...],
        linked_clouds: list[Neighbour],
        split: str,
        lifting: Lifting,
        shares_masks: bool,
    ) -> Site:
        name = entry.name or entry.cloud
        field = entry.label_field or self.description.label_field
        tiles = files.list_neighbours(is_tile=True)
        label_files = self._list_label_files(entry)
        label_paths = [path for file in label_files for path in list_vector_files(file.path)]
        labels = None
        details: dict[str, Any] = {"label_field": normalise_field_name(field)}
        if label_files:
            labels = LabelFiles(label_files, self.classes, field, files.source(), tiles)
            details["labels"] = [file.label for file in label_files], entry.crs
        if files.reading_key:
            details["reading"] = files.reading_key
        if shares_masks:
            details["shares_masks"] = True
        if lifting == "always":
            details["lifting"] = lifting
        template = Scene(name, split, views, None, details=details, place=entry.place, hand_labelled=True)
        scenes = []
        for tile_name, tile in zip(files.tiles, tiles, strict=True):
            neighbours = (*(other for other in tiles if other is not tile), *linked_clouds)
            reader = CloudReader(
                files.source(tile.path),
                self.classes,
                field,
                is_test=split == "test",
                may_lack_field=files.is_tiled or lifting == "always",
                label_files=labels,
                views=views,
                neighbours=neighbours,
                lifting="never" if split == "test" else lifting,
                shares_masks=shares_masks,
            )
            scene = replace(
                template, read_cloud=reader, files=(tile.path, *label_paths), neighbours=neighbours, source=tile
            )
            if files.is_tiled:
                scene = replace(scene, name=f"{name.rstrip('/')}/{tile_name}", place=entry.place or name)
            scenes.append(scene)
        return Site(name, files, field, scenes)

    def _list_label_files(self, entry: SceneEntry) -> tuple[LabelFile, ...]:
        """A file that is listed under a class, or else named after one, holds that class."""
        files = []
        for class_name, texts in entry.labels.items() if isinstance(entry.labels, dict) else [(None, entry.labels)]:
            if class_name is not None and find_class_index(class_name, self.classes) is None:
                error = make_unknown_name_error("class", class_name, self.classes.names)
                raise InputError(f"{self.path}, under 'labels': {error}")
            for pattern in (resolve_user_path(self.path.parent, text) for text in texts):
                paths = [pattern]
                if is_directory_or_pattern(pattern):
                    paths = [
                        path for path in match_glob(pattern) if path.suffix.lower() in CLOUD_SUFFIXES + VECTOR_SUFFIXES
                    ]
                if not paths:
                    raise InputError(f"{pattern}: no labels here. Expected clouds, GeoJSON, GeoPackages or Shapefiles.")
                files += [LabelFile(path, find_class_index(class_name or path.stem, self.classes)) for path in paths]
        return tuple(files)
