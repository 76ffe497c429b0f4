"""Importing the user's work on the previous delivery: the files that review.html saves, and corrected clouds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from pixpoint.console import log_message
from pixpoint.datasets.survey import Site
from pixpoint.errors import InputError
from pixpoint.formats.clouds import read_points
from pixpoint.paging import find_rows, take_rows
from pixpoint.reports.client.point_lists import CHECK_COLUMNS, CheckRow, Review, format_csv
from pixpoint.runners.labelling.check_file import has_rows, read_cells
from pixpoint.runners.labelling.imported_labels import ImportedLabels
from pixpoint.scene import NO_LABEL, ClassSet
from pixpoint.store.backups import is_output_unmodified, move_to_backup, remove_output
from pixpoint.store.files import write_text
from pixpoint.store.labelling import CHECK_CSV
from pixpoint.workflows.delivery import CLASSIFICATION, DELIVERED_CLASS

_SPREADSHEET_PRECISION = 1e-8  # relative. Excel saves a CSV cell as displayed, with at most 11 characters.


def import_feedback(
    directory: Path, sites: Sequence[Site], cloud_paths: Mapping[str, Mapping[str, Path]], classes: ClassSet
) -> None:
    """`cloud_paths` is from `resolve_cloud_paths`."""
    labels_by_site = {site.name: ImportedLabels(directory, site, classes) for site in sites}
    _import_reviews(directory, labels_by_site)
    for name, labels in labels_by_site.items():
        for cloud in cloud_paths[name].values():
            _import_corrections(cloud, labels)


def _import_reviews(directory: Path, labels_by_site: Mapping[str, ImportedLabels]) -> None:
    """Import each review*.json, oldest first, and move it to the backup directory. Browsers number their downloads."""
    for path in sorted(directory.glob("review*.json"), key=lambda path: path.stat().st_mtime_ns):
        review = _read_review(path)
        locations = [row for row in review.locations if row.class_id not in (None, NO_LABEL)]
        for name in {row.scene for row in locations} - labels_by_site.keys():
            raise InputError(f"{path}: has labels for the scene '{name}', which this survey does not have.")
        for name, labels in labels_by_site.items():
            if rows := [row for row in locations if row.scene == name]:
                labels.write_file("review", np.array([row.xyz for row in rows]), np.array([r.class_id for r in rows]))
        if answer_count := sum(row.class_id is not None for row in review.checks):
            _merge_checks(review.checks, directory / CHECK_CSV)
        move_to_backup(path, f"was imported, with {answer_count} check points and {len(locations)} labels")


def _import_corrections(cloud: Path, labels: ImportedLabels) -> None:
    """Import the points of a delivered `cloud` whose classification differs from the code that was delivered.

    Both are fields of the file, so this holds even if an editor has reordered or deleted points.
    """
    if not cloud.is_file() or not cloud.stat().st_size or is_output_unmodified(cloud):
        return
    try:
        table = read_points(cloud, [CLASSIFICATION, DELIVERED_CLASS])
    except InputError as error:  # the file is backed up and delivered again
        log_message(f"{error} No corrections are imported from it.")
        return
    if table.find(DELIVERED_CLASS) is None:  # pixpoint 0.1 did not write it
        return
    codes, delivered = table.ids(CLASSIFICATION), table.ids(DELIVERED_CLASS)
    rows = find_rows(lambda new, old: (new != old) & (old != NO_LABEL), codes, delivered)
    is_class = np.isin(codes[rows], np.concatenate(labels.classes.raw_ids))
    if is_class.any():
        path = labels.write_file("corrections", take_rows(table.xyz, rows[is_class]), codes[rows[is_class]])
        log_message(f"{cloud}: {np.count_nonzero(is_class):,} corrected points become labels, in {path}.")
    if not is_class.all():
        unknown_codes = ", ".join(map(str, np.unique(codes[rows[~is_class]])))
        log_message(
            f"{cloud}: {np.count_nonzero(~is_class):,} points were given codes that no class has ({unknown_codes}), "
            "and do not become labels."
        )


def _read_review(path: Path) -> Review:
    try:
        return Review.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise InputError(f"{path}: is not as review.html saves it ({cause}). Save it again, or remove it.") from error


def _merge_checks(checks: Sequence[CheckRow], path: Path) -> None:
    """Replace check.csv with `checks`. A point that they do not answer keeps its answer from the file.

    The file stays if it is another sample with more answers, since only one sample can be used.
    """
    rows = [check.model_dump() for check in checks]
    xyz = np.array([check.xyz for check in checks])
    unmatched_count = 0
    if has_rows(path):
        table = read_points(path)
        for position, answer in zip(table.xyz, read_cells(table, "class"), strict=True):
            matches = np.flatnonzero(np.isclose(xyz, position, _SPREADSHEET_PRECISION, atol=0).all(axis=1))
            unmatched_count += bool(answer) and not len(matches)
            for index in matches:
                if rows[index]["class"] is None:
                    rows[index]["class"] = answer or None
    if unmatched_count > sum(row["class"] is not None for row in rows):
        log_message(f"{path} has {unmatched_count} answers for other check points, so the review's are not used.")
        return
    remove_output(path, "is merged with a review")
    write_text(path, format_csv(CHECK_COLUMNS, rows))  # without a record, so that it counts as the user's work
