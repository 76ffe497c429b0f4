"""Labels in separate files: clouds cut out of the survey, picked points, and GIS polygons and points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pixpoint.console import log_message
from pixpoint.datasets.survey.tiles import compute_site_box
from pixpoint.datasets.survey.vector_labels import (
    Shape,
    find_attribute,
    list_attributes,
    parse_shapes,
    reproject_shapes,
)
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.formats.clouds import CloudSource, read_crs, read_points
from pixpoint.formats.clouds.frames import get_working_frame
from pixpoint.formats.clouds.points import PointTable, normalise_field_name
from pixpoint.formats.crs import (
    get_crs_units,
    have_same_horizontal_coordinates,
    have_same_vertical_datum,
    is_map_crs,
    make_conversion,
)
from pixpoint.formats.text import is_number, parse_number
from pixpoint.formats.vectors import VECTOR_SUFFIXES, Layer, read_layers
from pixpoint.geometry.neighbours.neighbourhoods import estimate_spacing
from pixpoint.geometry.neighbours.search import query_nearest
from pixpoint.geometry.neighbours.tree import Tree, build_tree
from pixpoint.geometry.regions import compute_bounding_box
from pixpoint.paging import find_rows, map_chunks
from pixpoint.scene import NO_LABEL, ClassSet, Neighbour

_CLASS_FIELDS = ("class", "label", "classification", "class_name", "name")
_MAX_DUPLICATE_COUNT = 4  # A cloud may hold the same point several times.
_MIN_VALIDATED_COUNT = 20  # If this many points mostly miss the cloud, they are in another frame.


@dataclass(frozen=True)
class LabelFile:
    path: Path
    label: int | None = None  # the class index of all its content; None if each point or polygon has a class


@dataclass(frozen=True)
class _Annotations:
    """The content of one label file, in the working frame."""

    path: Path
    xyz: np.ndarray  # (n, 3). z is NaN for a point that was picked on a map.
    labels: np.ndarray  # (n,)
    polygons: list[tuple[Shape, int]]


@dataclass(frozen=True)
class LabelFiles:
    files: tuple[LabelFile, ...]
    classes: ClassSet
    field: str
    cloud: CloudSource  # Labels are in its coordinates, unless their file names another CRS.
    tiles: Sequence[Neighbour]

    @cached_property
    def _site_box(self) -> np.ndarray:
        return compute_site_box(self.tiles)

    def apply(self, xyz: np.ndarray, labels: np.ndarray) -> None:
        """Set `labels` in place. Points override polygons, and a smaller polygon overrides a larger one."""
        box = compute_bounding_box(xyz)
        polygons = [polygon for file in self._annotations for polygon in file.polygons if polygon[0].overlaps(box)]
        for shape, label in sorted(polygons, key=lambda polygon: -polygon[0].area):
            labels[shape.find_contained_rows(xyz)] = label
        if any(len(annotations.xyz) for annotations in self._annotations):
            matcher = _PointMatcher(xyz, box)
            for annotations in self._annotations:
                matcher.apply(annotations, labels)

    @cached_property
    def _annotations(self) -> list[_Annotations]:
        contents = [
            self._read_vector_file(file) if file.path.suffix.lower() in VECTOR_SUFFIXES else self._read_point_file(file)
            for file in self.files
        ]
        box = self._site_box
        for content in contents:
            is_inside = [*_is_in_xy_box(content.xyz, box, 0.01 * np.ptp(box, axis=0).max())]
            is_inside += [shape.overlaps(box) for shape, _ in content.polygons]
            if is_inside and not any(is_inside):
                x, y, _ = content.polygons[0][0].rings[0][0] if content.polygons else content.xyz[0]
                raise InputError(
                    f"{content.path}: its labels lie around {x:.6g}, {y:.6g}, but the cloud around "
                    f"{box[:, 0].mean():.6g}, {box[:, 1].mean():.6g}. Save them in the cloud's coordinates, with no "
                    "global shift; for a file in another CRS, give the cloud's 'crs'."
                )
            if outside_count := len(is_inside) - sum(is_inside):
                log_message(f"{content.path}: {outside_count:,} of {len(is_inside):,} labels lie outside the cloud.")
        return contents

    def _read_vector_file(self, file: LabelFile) -> _Annotations:
        to_working, crs = get_working_frame(self.cloud).points, read_crs(self.cloud)
        labelled = []
        for layer, label, attribute in self._select_layers(file):
            stored = parse_shapes(layer, attribute, file.path)
            shapes = [shape.transform(to_working) for shape in reproject_shapes(stored, layer.crs, crs, file.path)]
            if not any(shape.overlaps(self._site_box) for shape in shapes):
                shapes = [shape.transform(to_working) for shape in stored]  # Local coordinates may look like degrees.
            labelled += [
                (shape, self._parse_class(shape.value, file.path) if label is None else label) for shape in shapes
            ]
        xyz = np.array([shape.rings[0][0] for shape, _ in labelled if shape.is_point]).reshape(-1, 3)
        labels = np.array([label for shape, label in labelled if shape.is_point], np.uint8)
        return _Annotations(file.path, xyz, labels, [(shape, label) for shape, label in labelled if not shape.is_point])

    def _select_layers(self, file: LabelFile) -> Iterator[tuple[Layer, int | None, str | None]]:
        """Yield each layer that has classes, with its class index or else with its class attribute."""
        layers = [layer for layer in read_layers(file.path) if layer.features]
        skipped = []
        for layer in layers:
            label = find_class_index(layer.name, self.classes) if file.label is None else file.label
            attribute = find_attribute(layer, [self.field, *_CLASS_FIELDS]) if label is None else None
            if label is None and attribute is None:
                skipped.append(layer)
            else:
                yield layer, label, attribute
        if skipped and len(skipped) == len(layers):
            raise InputError(
                f"{file.path}: give each feature a property 'class', with the name or id of a class. "
                f"Its properties: {', '.join(sorted(list_attributes(skipped[0]))) or 'none'}."
            )
        for layer in skipped:
            log_message(f"{file.path}: skipped the layer '{layer.name}', which has no property 'class'.")

    def _read_point_file(self, file: LabelFile) -> _Annotations:
        table = read_points(file.path)
        xyz = self._convert_to_working_frame(table)
        if file.label is not None:
            return _Annotations(file.path, xyz, np.full(len(xyz), file.label, np.uint8), [])
        columns = (column for column in map(table.find, (self.field, *_CLASS_FIELDS)) if column is not None)
        values, inverse = np.unique(next(columns, np.empty(0)).astype(str), return_inverse=True)
        labels = np.array([self._parse_class(value, file.path) for value in values.tolist()], np.uint8)[inverse]
        if (labels == NO_LABEL).all():
            raise InputError(
                f"{file.path}: neither its name nor its field '{self.field}' gives a class. "
                f"Name the file after its class, or list it as 'labels: {{{self.classes.names[0]}: {file.path.name}}}'."
            )
        return _Annotations(file.path, xyz[labels != NO_LABEL], labels[labels != NO_LABEL], [])

    def _convert_to_working_frame(self, table: PointTable) -> np.ndarray:
        """Ignore the CRS in the file's header if it repeats the cloud's, or puts all points outside the site."""
        frame = get_working_frame(self.cloud)
        source, target = read_crs(table.path), read_crs(self.cloud)
        if source is None or target is None or source == read_crs(replace(self.cloud, crs=None, units=None)):
            return frame.points(table.xyz)
        if not have_same_vertical_datum(source, target):
            raise InputError(
                f"{table.path}: its vertical CRS ({source.name}) is not the cloud's ({target.name}). "
                "Save the labels in the cloud's coordinates."
            )
        if is_map_crs(source) and is_map_crs(target):
            converted = make_conversion(source, target, table.path)(table.xyz)
            if len(source.axis_info) == 2 and have_same_horizontal_coordinates(
                source, target, table.xyz[0], table.path
            ):
                # The file is in the cloud's CRS, and has only lost its vertical unit.
                converted[:, 2] = table.xyz[:, 2] * get_crs_units(source)[0] / get_crs_units(target)[0]
            if _is_in_xy_box(xyz := frame.points(converted), self._site_box, 0).any():
                return xyz
        return frame.points(table.xyz)

    def _parse_class(self, value: str, path: Path) -> int:
        """Return the class index of a name or a raw id, or NO_LABEL for an empty value."""
        if (index := find_class_index(value, self.classes)) is not None:
            return index
        if normalise_field_name(value) in ("", "nan", "none"):
            return NO_LABEL
        if is_number(value) and parse_number(value).is_integer():
            return int(self.classes.to_index(np.array([int(parse_number(value))]), path)[0])
        raise InputError(f"{path}: {make_unknown_name_error('class', value, self.classes.names)}")


def find_class_index(name: str, classes: ClassSet) -> int | None:
    """Ignore letter case, and whether spaces, hyphens or underscores separate the words."""
    if name in classes.names:
        return classes.names.index(name)
    key, *class_keys = (normalise_field_name(text.replace("-", " ")) for text in (name, *classes.names))
    return class_keys.index(key) if key in class_keys else None


def label_nearest_points(tree: Tree, labels: np.ndarray, xyz: np.ndarray, values: np.ndarray, radius: float) -> int:
    """Write `values` to `labels` at the points of `tree` nearest to `xyz`. Return how many had one within `radius`."""
    matches = query_nearest(tree, xyz, _MAX_DUPLICATE_COUNT, radius)
    for rows in matches.T:
        is_nearest = (rows >= 0) & (tree.xyz[rows] == tree.xyz[matches[:, 0]]).all(axis=1)
        labels[tree.order[rows[is_nearest]]] = values[is_nearest]
    return int(np.count_nonzero(matches[:, 0] >= 0))


class _PointMatcher:
    """Matches labelled points, whose coordinates another program may have rounded, to the points of a cloud."""

    def __init__(self, xyz: np.ndarray, box: np.ndarray) -> None:
        self._box = box
        self._tree = build_tree(xyz)
        self._radius = estimate_spacing(self._tree) or 1.0

    def apply(self, annotations: _Annotations, labels: np.ndarray) -> None:
        inside = find_rows(lambda chunk: _is_in_xy_box(chunk, self._box, self._radius / 10), annotations.xyz)
        xyz = self._fill_heights(annotations.xyz[inside])
        count = label_nearest_points(self._tree, labels, xyz, annotations.labels[inside], self._radius)
        if len(inside) >= _MIN_VALIDATED_COUNT and count < len(inside) / 2:
            raise InputError(
                f"{annotations.path}: only {count:,} of {len(inside):,} points lie on the cloud. "
                "Save them in the cloud's coordinates, with no shift."
            )
        if count < len(inside):
            log_message(
                f"{annotations.path}: skipped {len(inside) - count:,} points over {self._radius:.2g} from the cloud."
            )

    def _fill_heights(self, xyz: np.ndarray) -> np.ndarray:
        """Replace each point without z by the highest point of the cloud near its x and y."""
        rows = np.flatnonzero(np.isnan(xyz[:, 2]))
        if not len(rows):
            return xyz
        xyz[rows, 2] = 0
        xy_tree = build_tree(map_chunks(lambda chunk: chunk * (1, 1, 0), self._tree.xyz))
        neighbours = query_nearest(xy_tree, xyz[rows], 64, self._radius)
        candidates = self._tree.xyz[xy_tree.order[neighbours]]
        highest = np.where(neighbours >= 0, candidates[..., 2], -np.inf).argmax(axis=1)
        has_neighbour = neighbours[:, 0] >= 0
        xyz[rows[has_neighbour]] = candidates[np.arange(len(rows)), highest][has_neighbour]
        return xyz


def _is_in_xy_box(xyz: np.ndarray, box: np.ndarray, margin: float) -> np.ndarray:
    return ((xyz[:, :2] >= box[0, :2] - margin) & (xyz[:, :2] <= box[1, :2] + margin)).all(axis=1)
