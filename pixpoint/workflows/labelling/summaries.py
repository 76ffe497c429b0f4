"""What `label` derives from samples of its predictions: locations to label, check points, and the maps' points."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pixpoint.formats.clouds.frames import WorkingFrame, get_working_frame, read_crs
from pixpoint.reports.client import point_lists
from pixpoint.reports.client.maps import get_display_unit
from pixpoint.reports.client.point_lists import CheckRow, LocationRow, PointRow, Review, format_csv, format_position
from pixpoint.reports.client.result import SiteSample
from pixpoint.reports.client.review import ReviewItem, render_review_page
from pixpoint.runners.labelling.check_file import get_class_set_key
from pixpoint.runners.labelling.checks import CheckPoints
from pixpoint.runners.labelling.predictions import SurveyPredictions
from pixpoint.runners.labelling.workspace import SiteTile, SurveyWorkspace
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.suggestions import suggest_locations
from pixpoint.store import labelling as layout
from pixpoint.store.backups import write_output

_LOCATION_RADIUS_VOXELS = 12
_LOCATION_COUNT = 50
_SAMPLE_SIZE = 300_000
_SITE_Z_OFFSET = 1e8  # separates sites, whose coordinates may overlap


class SurveySummaries:
    def __init__(self, workspace: SurveyWorkspace, predictions: SurveyPredictions, seed: int) -> None:
        self._workspace = workspace
        self._predictions = predictions
        self._rng = np.random.default_rng(seed)
        self._crs_by_site = {site.name: read_crs(site.files.source()) for site in workspace.sites}
        self._candidates = predictions.sample_by_class(self._rng, _SAMPLE_SIZE)

    def draw_checks(self) -> CheckPoints:
        return CheckPoints.draw(self._predictions, self._candidates, self._rng)

    def format_check_csv(self, checks: CheckPoints) -> str:
        return format_csv(point_lists.CHECK_COLUMNS, [row.model_dump() for row in self._list_check_rows(checks)])

    def write_review_files(self, directory: Path, checks: CheckPoints) -> None:
        """Write next.csv, next.geojson and review.html."""
        tiles = self._workspace.tiles
        check_rows = self._list_check_rows(checks)
        # A location names the predicted class of its voxel, and no model trains on a check point.
        check_voxels = {
            (tiles[index], tiles[index].voxel_of_point[point])
            for index, point in zip(checks.tile, checks.point, strict=True)
        }
        locations = [
            (row, tile, point)
            for row, tile, point in self._suggest_locations()
            if (tile, tile.voxel_of_point[point]) not in check_voxels
        ]
        review = Review(checks=check_rows, locations=[row for row, _, _ in locations])
        pending = [
            (review.checks[i], tiles[checks.tile[i]], checks.point[i]) for i in np.flatnonzero(checks.is_pending)
        ]
        items = [_make_review_item(*item) for item in (*pending, *locations)]
        rows = [row.model_dump() for row in review.locations]
        write_output(directory / layout.NEXT_CSV, format_csv(point_lists.NEXT_COLUMNS, rows))
        write_output(directory / layout.NEXT_GEOJSON, point_lists.format_geojson(review.locations, self._crs_by_site))
        page = render_review_page(self._workspace.recipe.name, self._workspace.dataset.classes, review, items)
        write_output(directory / layout.REVIEW_PAGE, page)

    def sample_sites(self, min_confidence: float) -> Iterator[SiteSample]:
        """A site that is too small for any point of the sample is left out."""
        sample = self._predictions.sample_uniformly(self._rng, _SAMPLE_SIZE)
        for index in np.unique(sample.site):
            site, points = self._workspace.sites[index], sample.select(sample.site == index)
            predicted = np.where(points.confidence < min_confidence, np.uint8(NO_LABEL), points.predicted_label)
            yield SiteSample(
                site.name,
                self._crs_by_site[site.name],
                get_working_frame(site.files.source()),
                points.xyz,
                points.given_label,
                delivered_labels=np.where(points.is_predicted, predicted, points.given_label),
                confidence=np.where(points.is_predicted, points.confidence, 1),
            )

    def _suggest_locations(self) -> Iterator[tuple[LocationRow, SiteTile, int]]:
        sample = self._candidates
        radius = _LOCATION_RADIUS_VOXELS * self._workspace.preparation.voxel
        xyz = sample.xyz + np.outer(sample.site, (0, 0, _SITE_Z_OFFSET))
        labels, names = sample.predicted_label, self._workspace.dataset.classes.names
        for index, confidence in suggest_locations(
            xyz, labels, sample.confidence, sample.weight, radius, _LOCATION_COUNT
        ):
            tile = self._workspace.tiles[sample.tile[index]]
            fields = self._format_position(tile, tile.frame.transform_to_file(sample.xyz[index, None])[0]) | {
                "radius": float(f"{_convert_length(radius, sample.xyz[index], tile.frame):.3g}"),
                "reason": f"Looks like {names[labels[index]]}; confidence {confidence:.0%}",
            }
            yield LocationRow.model_validate(fields), tile, sample.point[index]

    def _list_check_rows(self, checks: CheckPoints) -> list[CheckRow]:
        file = checks.file
        shared = {"survey_points": file.survey_points, "class_set": get_class_set_key(self._workspace.dataset.classes)}
        return [
            CheckRow.model_validate(
                self._format_position(self._workspace.tiles[tile], xyz)
                | {"number": int(number), "group": int(group), "group_points": int(size)}
                | shared
            )
            for tile, xyz, number, group, size in zip(
                checks.tile, file.xyz, file.number, file.group, file.group_points, strict=True
            )
        ]

    def _format_position(self, tile: SiteTile, xyz: np.ndarray) -> dict[str, str]:
        return format_position(tile.site.name, xyz, self._crs_by_site[tile.site.name])


def _convert_length(length: float, position: np.ndarray, frame: WorkingFrame) -> float:
    """Return a horizontal `length` at `position` in the file's unit, or in metres for a file in degrees."""
    if frame.in_degrees:
        return length * (frame.metres or 1)
    start, end = frame.transform_to_file(position + np.array([(0, 0, 0), (length, 0, 0)]))
    return float(np.linalg.norm(end - start))


def _make_review_item(row: PointRow, tile: SiteTile, point: int) -> ReviewItem:
    xyz = tile.frame.points(row.xyz[None])[0]
    return ReviewItem(
        row, tile.prepared.unlabelled, tile.voxel_of_point[point], xyz, get_display_unit(tile.frame.metres)
    )
