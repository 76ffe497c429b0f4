"""Writing labelled clouds: their paths, their `classification` and their added fields."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from pixpoint.console import log_message
from pixpoint.datasets.survey import SurveyFiles
from pixpoint.errors import InputError
from pixpoint.formats.clouds import CloudSource, expand_to_file_rows, las, read_points, write_with_fields
from pixpoint.formats.clouds.las.header import MAX_NAME_BYTES
from pixpoint.formats.clouds.las.writing import is_valid_field_name
from pixpoint.formats.clouds.points import PointTable, normalise_field_name
from pixpoint.paging import map_chunks
from pixpoint.preparation.terrain import Terrain
from pixpoint.scene import NO_LABEL, ClassSet
from pixpoint.store.backups import create_output
from pixpoint.store.outputs import is_labelled_cloud, require_replaceable

CLASSIFICATION = "classification"
DELIVERED_CLASS = "delivered_class"  # a copy of `classification`, against which `label` finds the user's corrections
HEIGHT_ABOVE_GROUND = "HeightAboveGround"  # as PDAL names it
_LOW_NOISE_CODE, _HIGH_NOISE_CODE = 7, 18
_UNCLASSIFIED_CODES = (1, 0)  # "unclassified" and "never classified" in LAS


@dataclass(frozen=True)
class ClassifiedCloudWriter:
    classes: ClassSet
    field: str = CLASSIFICATION  # or the name of an added field
    min_confidence: float = 0.0  # a point below it stays unclassified
    writes_height: bool = False
    writes_noise: bool = False
    writes_delivered_class: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"--min-confidence {self.min_confidence:g}: expected a value from 0 to 1.")
        for code in (_LOW_NOISE_CODE, _HIGH_NOISE_CODE):
            if self.writes_noise and code in self._names_by_code:
                raise InputError(f"--noise writes the code {code}, which is an id of '{self._names_by_code[code]}'.")
        if self.writes_classification:
            for name, ids in self.classes.table().items():
                if ids[0] > 255:
                    raise InputError(
                        f"The class '{name}' has the id {ids[0]}, and LAS's classification ends at 255. "
                        "List a smaller id first, or write another --field."
                    )
        elif normalise_field_name(self.field) in _list_reserved_fields() or not is_valid_field_name(self.field):
            raise InputError(
                f"--field '{self.field}': give {CLASSIFICATION}, or a name of up to {MAX_NAME_BYTES} bytes "
                "that begins with a letter from A to Z, and that neither LAS nor pixpoint uses for something else."
            )

    @property
    def writes_classification(self) -> bool:
        return normalise_field_name(self.field) == CLASSIFICATION

    @property
    def unclassified_code(self) -> int:
        if not self.writes_classification:
            return NO_LABEL
        return next(code for code in (*_UNCLASSIFIED_CODES, *range(254, 1, -1)) if code not in self._names_by_code)

    @property
    def _names_by_code(self) -> dict[int, str]:
        return {code: name for name, ids in self.classes.table().items() for code in ids if code < NO_LABEL}

    def write(
        self,
        source: CloudSource,
        path: Path,
        raw_ids: np.ndarray,
        confidence: np.ndarray,
        view_counts: np.ndarray,
        given_labels: np.ndarray | None = None,
        label_field: str = CLASSIFICATION,
        job_key: str = "",
        terrain: Terrain | None = None,
    ) -> np.ndarray:
        """Write `source` with the predicted `raw_ids` to `path`, and return the codes that were written.

        In `classification`, the codes of `label_field` and the class indices in `given_labels` override predictions,
        with a confidence of 1. Arrays have a row per point of the file, or per usable point.
        """
        unclassified = raw_ids.dtype.type(self.unclassified_code)

        def apply_threshold(ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
            return np.where((scores < self.min_confidence) & (ids != NO_LABEL), unclassified, ids)

        codes = map_chunks(apply_threshold, raw_ids, confidence)
        views = map_chunks(lambda counts: np.minimum(counts, 65535).astype(np.uint16), view_counts)
        fields = {"confidence": confidence, "views": views}
        if self.writes_height or self.writes_noise:
            if terrain is None:
                raise InputError("height_above_ground and noise need the result of 'predict', not that of 'transfer'.")
            if self.writes_height:
                fields[HEIGHT_ABOVE_GROUND] = terrain.height
            if self.writes_noise:
                codes = codes if len(codes) == len(terrain.noise) else expand_to_file_rows(source, codes, NO_LABEL)
                codes = map_chunks(_apply_noise_codes, codes, terrain.noise)
        remarks = [f"{np.count_nonzero(views) / len(views):.1%} of them seen by a camera"] if views.any() else []
        with create_output(path, job_key) as target:
            if self.writes_classification:
                table = read_points(source, [CLASSIFICATION, label_field])
                given_codes = self._get_given_codes(table, label_field, given_labels)
                is_given = map_chunks(lambda chunk: chunk != NO_LABEL, given_codes)
                codes = map_chunks(np.where, is_given, given_codes, _expand_to_file_order(table, codes, NO_LABEL))
                confidence = _expand_to_file_order(table, confidence, 0)
                fields["confidence"] = map_chunks(lambda mask, rest: np.where(mask, 1, rest), is_given, confidence)
                original = table.find(CLASSIFICATION)
                if normalise_field_name(label_field) != CLASSIFICATION and original is not None and original.max() > 1:
                    fields[f"{CLASSIFICATION}_input"] = original
                if self.writes_delivered_class:
                    fields[DELIVERED_CLASS] = codes
                write_with_fields(source, target, fields, codes, self._names_by_code)
                if is_given.any():
                    remarks.append(f"{np.count_nonzero(is_given):,} with the class that they had")
            else:
                write_with_fields(source, target, {self.field: codes} | fields)
        if self.min_confidence:
            remarks.append(f"{np.count_nonzero(codes == unclassified):,} left unclassified")
        log_message(", ".join([f"Wrote {path}: {len(codes):,} points", *remarks]) + ".")
        return codes

    def _get_given_codes(self, table: PointTable, label_field: str, given_labels: np.ndarray | None) -> np.ndarray:
        """Return a raw id or NO_LABEL per point. Any code but 'unclassified' counts, even one that no class has."""
        unlabelled = np.broadcast_to(np.uint8(NO_LABEL), len(table.xyz))
        codes = unlabelled if table.find(label_field) is None else table.ids(label_field)
        if codes.min() == codes.max() and (codes[0] in _UNCLASSIFIED_CODES or codes[0] not in self._names_by_code):
            codes = unlabelled  # a constant is a program's fill value
        blank_codes = [code for code in _UNCLASSIFIED_CODES if code not in self._names_by_code]
        classes = replace(self.classes, ignored=None)

        def merge_labels(chunk: np.ndarray, labels: np.ndarray) -> np.ndarray:
            is_blank = np.isin(chunk, blank_codes) | (chunk < 0) | (chunk > NO_LABEL)
            field_codes = np.where(is_blank, NO_LABEL, chunk).astype(np.uint8)
            keeps_code = (labels == NO_LABEL) | (labels == classes.to_index(field_codes, ""))
            return np.where(keeps_code, field_codes, classes.to_raw(labels))

        labels = unlabelled if given_labels is None else _expand_to_file_order(table, given_labels, NO_LABEL)
        return map_chunks(merge_labels, codes, labels)


def _apply_noise_codes(codes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.where(noise == 0, codes, np.where(noise < 0, _LOW_NOISE_CODE, _HIGH_NOISE_CODE)).astype(codes.dtype)


def _expand_to_file_order(table: PointTable, values: np.ndarray, fill: int) -> np.ndarray:
    return values if len(values) == len(table.xyz) else table.drop_unusable().expand_to_file_rows(values, fill)


def _list_reserved_fields() -> set[str]:
    import laspy

    standard = (name for number in (5, 10) for name in laspy.PointFormat(number).dimension_names)
    return {"confidence", "views", *map(normalise_field_name, (HEIGHT_ABOVE_GROUND, *standard))}


def resolve_output_paths(files: SurveyFiles, out: Path, inputs: Iterable[Path] = ()) -> dict[str, Path]:
    """Return each tile's output path. In a directory it keeps its name, with .laz for a format other than LAS.

    Raise InputError if a path holds anything but an earlier output.
    """
    is_file = out.suffix.lower() in las.SUFFIXES and not out.is_dir()
    if is_file and las.is_copc_name(out):
        raise InputError(f"{out}: the output is plain LAZ, not COPC. Name it {las.remove_copc_suffix(out).name}.")
    if is_file and not files.is_tiled:
        targets = dict.fromkeys(files.tiles, out)
    elif is_file or out.is_file() or not (files.is_tiled or out.is_dir() or not out.suffix):
        raise InputError(f"{out}: the output must end in .las or .laz for one cloud, and be a directory for tiles.")
    else:
        targets = {name: out / get_output_name(name) for name in files.tiles}
    inputs_by_inode = defaultdict(list)  # comparing each target with each input would be quadratic in the tiles
    for path in filter(Path.exists, {*files.tiles.values(), *inputs}):
        inputs_by_inode[path.stat().st_ino].append(path)
    for target in filter(Path.exists, targets.values()):
        require_replaceable(target, inputs_by_inode[target.stat().st_ino], is_labelled_cloud)
    if files.is_tiled and out.exists() and any(tile.parent.samefile(out) for tile in files.tiles.values()):
        raise InputError(f"{out}: holds the input tiles, so the outputs would be read as tiles. Choose another --out.")
    return targets


def get_output_name(name: str) -> PurePosixPath:
    """Delivered files have no COPC index, so they lose that suffix."""
    path = PurePosixPath(las.remove_copc_suffix(Path(name)).as_posix())
    return path if path.suffix.lower() in las.SUFFIXES else path.with_suffix(".laz")
