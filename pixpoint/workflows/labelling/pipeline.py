"""From a dataset.yaml to delivered clouds. Every result is stored under a key, so an interrupted command resumes."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pixpoint.console import log_message
from pixpoint.errors import InputError
from pixpoint.paging import count_values, map_chunks, take_rows
from pixpoint.preparation.terrain import read_terrain
from pixpoint.reports.client.page import render_client_page
from pixpoint.reports.client.result import LabelResult
from pixpoint.runners.labelling.check_file import UNANSWERED, CheckFile, StaleChecksError, has_rows
from pixpoint.runners.labelling.checks import CheckPoints
from pixpoint.runners.labelling.executor import StageExecutor
from pixpoint.runners.labelling.folds import LabelSubset, make_folds
from pixpoint.runners.labelling.jobs import HELD_OUT_FILE, plan_prediction, plan_preparation, plan_training
from pixpoint.runners.labelling.predictions import SurveyPredictions
from pixpoint.runners.labelling.workspace import SiteTile
from pixpoint.runners.preconditions import require_labels, require_visible_points
from pixpoint.runners.records import make_run_record
from pixpoint.scoring.estimate import SiteAccuracy, estimate_accuracy, fit_odds_factor
from pixpoint.scoring.held_out import HeldOutPredictions
from pixpoint.store import labelling as layout
from pixpoint.store.arrays import read_arrays
from pixpoint.store.backups import hash_content, is_output_current, record_output, remove_output, write_output
from pixpoint.store.files import is_complete, read_json, write_json
from pixpoint.store.keys import hash_module, hash_values
from pixpoint.store.models import WEIGHTS
from pixpoint.store.runs import Row, Run
from pixpoint.workflows.delivery import ClassifiedCloudWriter
from pixpoint.workflows.labelling.directory import back_up_stale_clouds, log_unused_files
from pixpoint.workflows.labelling.summaries import SurveySummaries

# In mIoU. probe-fusion contains a geometry-mlp, so a smaller advantage of that alone is likely noise.
_FUSION_PREFERENCE = 3.0


class LabelPipeline:
    def __init__(
        self,
        executor: StageExecutor,
        directory: Path,
        cloud_paths: dict[str, dict[str, Path]],
        writer: ClassifiedCloudWriter,
    ) -> None:
        """`cloud_paths` is from `resolve_cloud_paths`."""
        self._executor = executor
        self._workspace = executor.workspace
        self._directory = directory
        self._earlier_run = Run.read(directory) if (directory / "run.json").exists() else None
        self._writer = writer
        self._classes = writer.classes
        self.cloud_paths = {tile: cloud_paths[tile.site.name][tile.name] for tile in self._workspace.tiles}
        self.next_step = ""  # what the user has to do for an accuracy estimate

    def run(self, methods_are_explicit: bool, cache_entries: set[Path]) -> LabelResult:
        """Add the cache entries that the survey uses to `cache_entries`."""
        workspace, tiles, directory = self._workspace, self._workspace.tiles, self._directory
        self._executor.run_stage("Preparing scenes", plan_preparation)
        cache_entries.update(entry for tile in tiles for entry in tile.cache_entries)
        require_visible_points(workspace, "train", needs_images=False)
        require_labels(workspace, "train")
        check_path = directory / layout.CHECK_CSV
        initial_check_content = _read_if_present(check_path)
        checks = self._load_answered_checks(check_path)

        models = self._train_models(self._select_methods(methods_are_explicit), checks)
        held_out = {name: HeldOutPredictions(**read_arrays(path / HELD_OUT_FILE)) for name, path in models.items()}
        method = _select_best_method(held_out)
        model_key = hash_values(hash_content(models[method] / WEIGHTS), models[method].name)
        plan = partial(plan_prediction, model_directory=models[method], model_key=model_key)
        jobs = self._executor.run_stage("Predicting", plan)
        predictions = SurveyPredictions(tiles, [job.get_directory(directory) for job in jobs], len(self._classes))
        cache_entries.update(predictions.directories.values())

        accuracy = self._estimate_accuracy(checks, predictions)
        code_counts = dict(self._deliver_tile(tile, predictions) for tile in tiles)
        log_unused_files(directory, workspace.sites, list(self.cloud_paths.values()))
        summaries = SurveySummaries(workspace, predictions, seed=int(model_key, 16))
        listed_checks = checks or summaries.draw_checks()
        if _read_if_present(check_path) not in (initial_check_content, None):
            log_message(f"{check_path} was saved during this run. Run again to use its answers.")
        elif not checks:
            write_output(check_path, summaries.format_check_csv(listed_checks))
        summaries.write_review_files(directory, listed_checks)
        result = LabelResult(
            name=workspace.recipe.name,
            classes=self._classes,
            method=method,
            min_confidence=self._writer.min_confidence,
            has_heights=self._writer.writes_height,
            given_counts=np.sum([count_values(tile.point_labels, len(self._classes)) for tile in tiles], axis=0),
            code_counts=code_counts,
            held_out=held_out,
            accuracy=accuracy,
            sites=list(summaries.sample_sites(self._writer.min_confidence)),
        )
        write_output(directory / layout.REPORT_PAGE, render_client_page(result))
        shutil.rmtree(directory / layout.JOBS_DIRECTORY, ignore_errors=True)
        return result

    def _load_answered_checks(self, path: Path) -> CheckPoints | None:
        """Return None unless check.csv has an answer and still represents the survey."""
        if not has_rows(path):
            return None
        tiles = self._workspace.tiles
        try:
            earlier_classes = self._earlier_run.class_set if self._earlier_run else self._classes
            file = CheckFile.read(path, self._classes, earlier_classes)
            checks = CheckPoints.locate(file, tiles, self._workspace.preparation.voxel)
            if (checks.truth == UNANSWERED).all():
                return None
            checks.require_random_sample(tiles)
        except StaleChecksError as error:
            remove_output(path, f"{error}, so new points are drawn")
            return None
        return checks

    def _select_methods(self, are_explicit: bool) -> list[str]:
        recipe = self._workspace.recipe
        if any(tile.prepared.summary["seen_points"] for tile in self._workspace.tiles):
            return list(dict.fromkeys(recipe.file.methods))
        if are_explicit and "probe-fusion" in recipe.file.methods:
            raise InputError(f"{recipe.data}: probe-fusion needs cameras, and no scene has any.")
        return ["geometry-mlp"]

    def _train_models(self, methods: Sequence[str], checks: CheckPoints | None) -> dict[str, Path]:
        """Return the directory of each method's calibrated model, and record them in run.json for `predict`."""
        workspace, directory = self._workspace, self._directory
        subset = LabelSubset(checks.list_labelled_points() if checks else {})
        folds = make_folds(workspace.tiles, subset, workspace.dataset.description.buffer)
        models_directory = directory / layout.MODELS_DIRECTORY
        plan = partial(plan_training, methods=methods, subset=subset, folds=folds, models_directory=models_directory)
        jobs = plan(workspace)
        models = {job.config.method: job.get_directory(directory) for job in jobs}
        missing = [path for path in models.values() if not is_complete(path)]
        for path in missing:
            remove_output(path)
        try:
            self._executor.run_stage("Training", plan)
        finally:
            for path in filter(is_complete, missing):
                record_output(path)
        rows = []
        for config in (job.config for job in jobs):
            model = models[config.method].relative_to(directory).as_posix()
            rows.append(Row(config.method, "", config.seed, config.method_type.paradigm, config.portable_values, model))
        self._replace_run_record(rows)
        return models

    def _replace_run_record(self, rows: list[Row]) -> None:
        """Also remove what only the earlier run needed."""
        directory, earlier = self._directory, self._earlier_run
        remove_output(directory / layout.REPORT_PAGE)  # an interrupted run must leave no page about replaced clouds
        if earlier:
            back_up_stale_clouds(directory, earlier, self._workspace.sites, list(self.cloud_paths.values()))
        record = make_run_record(self._workspace, rows, {})
        record.protocol[layout.PROTOCOL_FLAG] = True
        record.write(directory)
        for model in {row.model for row in (earlier.rows if earlier else [])} - {row.model for row in rows}:
            remove_output(directory / str(model))

    def _estimate_accuracy(self, checks: CheckPoints | None, predictions: SurveyPredictions) -> SiteAccuracy | None:
        """Also recalibrate the confidence of `predictions` to the estimate."""
        if not predictions.class_counts.any():
            self.next_step = "Every point had a label."
        elif not checks:
            self.next_step = "Your labels are no random sample, so an estimate needs answers for the check points."
        elif problem := checks.describe_missing_answers():
            self.next_step = problem
        else:
            self.next_step = checks.describe_skipped_rows() or ""
            predictions.odds_factor = fit_odds_factor(checks.join_predictions(predictions))
            checked = checks.join_predictions(predictions)  # with the confidence that is delivered
            return estimate_accuracy(checked, len(self._classes), self._writer.min_confidence)
        return None

    def _deliver_tile(self, tile: SiteTile, predictions: SurveyPredictions) -> tuple[str, np.ndarray]:
        """Return the file's path relative to the output directory, and its point count per code."""
        target, voxels = self.cloud_paths[tile], tile.voxel_of_point
        writer = self._writer
        settings = predictions.odds_factor, writer.min_confidence, writer.writes_height, writer.writes_noise
        key = hash_values(predictions.directories[tile].name, settings, hash_module(__name__))
        record = tile.prepared.labels / "delivered.json"
        if record.exists() and read_json(record)["job"] == key and is_output_current(target, key):
            log_message(f"{target} is already done.")
        else:
            source = tile.site.files.source(tile.source.path)
            codes = writer.write(
                source,
                target,
                map_chunks(self._classes.to_raw, predictions.get_labels(tile, voxels)),
                predictions.get_confidence(tile, voxels),
                take_rows(tile.prepared.view_counts, voxels),
                tile.point_labels,
                tile.site.label_field,
                key,
                read_terrain(tile.prepared, source),
            )
            write_json(record, {"job": key, "codes": count_values(codes, 256).tolist()})
        return target.relative_to(self._directory).as_posix(), np.array(read_json(record)["codes"])


def _select_best_method(held_out: dict[str, HeldOutPredictions]) -> str:
    scores = {name: predictions.miou() for name, predictions in held_out.items() if len(predictions.truth)}
    if len(scores) > 1:
        log_message(f"Cross-validated mIoU: {', '.join(f'{name} {score:.1f}' for name, score in scores.items())}.")
    return max(held_out, key=lambda name: scores.get(name, 0) + _FUSION_PREFERENCE * (name == "probe-fusion"))


def _read_if_present(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
