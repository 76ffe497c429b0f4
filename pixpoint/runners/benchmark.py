"""Plan a recipe, run its pending jobs and record the results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tabulate import tabulate

from pixpoint.benchmarks.recipe import Recipe
from pixpoint.console import log_message, track_progress
from pixpoint.errors import InputError
from pixpoint.runners.devices import choose_device
from pixpoint.runners.graph.dispatch import describe_failure, dispatch_jobs, require_success
from pixpoint.runners.graph.execution import run_in_process
from pixpoint.runners.graph.fit import FitJob
from pixpoint.runners.graph.jobs import ExecutionContext, Job, MethodJob, PrepareJob
from pixpoint.runners.graph.method_config import list_method_configs
from pixpoint.runners.graph.observe import ObserveJob
from pixpoint.runners.graph.plan import Plan
from pixpoint.runners.graph.predict import PredictJob
from pixpoint.runners.graph.process_pool import choose_worker_count
from pixpoint.runners.graph.score import ScoreJob
from pixpoint.runners.leakage import require_disjoint_from_initial_weights, require_disjoint_splits
from pixpoint.runners.preconditions import require_fields, require_images, require_labels, require_visible_points
from pixpoint.runners.records import (
    add_selected_settings,
    load_finished_rows,
    log_code_changes,
    make_run_record,
    record_scene_sizes,
    require_same_points,
)
from pixpoint.runners.subprocesses import start_fork_server
from pixpoint.runners.workspace import Workspace
from pixpoint.store.cache import lock_cache
from pixpoint.store.files import is_complete, read_json
from pixpoint.store.jobs import write_jobs
from pixpoint.store.outputs import require_run_directory
from pixpoint.store.runs import Row, Run

if TYPE_CHECKING:
    from distributed import Client

_PAST_TENSES = {FitJob: "Trained", ObserveJob: "Observed with", PredictJob: "Predicted with"}
_MIN_LOGGED_SECONDS = 5


def make_plan(recipe: Recipe) -> Plan:
    recipe.check_names(recipe.file.methods)
    configs = list_method_configs(recipe)
    recipe.require_read([(config.method, config.settings) for config in configs])
    workspace = Workspace(recipe)
    require_images(workspace, [config.method for config in configs if config.method_type.needs_images])
    for message in workspace.describe_missing_data():
        log_message(message)
    require_disjoint_splits(workspace)
    for init_weights in {config.values.get("init_weights") for config in configs} - {None}:
        require_disjoint_from_initial_weights(Path(str(init_weights)), workspace)
    return Plan(workspace)


def run_benchmark(
    recipe: Recipe,
    output_directory: Path,
    device: str,
    client: "Client | None" = None,
    workers: int | None = None,
    before_training: Callable[[Sequence[Job], ExecutionContext], None] | None = None,
) -> Run:
    """Run the pending jobs, locally or on the workers of `client`. The caller holds `lock_run_directory`.

    `before_training` is called with the remaining jobs of a local run, once the scenes are prepared.
    """
    torch_device = choose_device("cpu" if client else device)
    workers = choose_worker_count(workers, recipe.file.workers, torch_device)
    plan = make_plan(recipe)
    workspace = plan.workspace
    context = ExecutionContext(workspace, output_directory, torch_device, workers)
    run = make_run_record(workspace, plan.rows, plan.previews)
    finished_rows = load_finished_rows(output_directory, run)
    log_code_changes(finished_rows, plan.rows)
    write_jobs(output_directory, plan.list_jobs())

    make_graph = partial(_make_graph, replace(recipe))  # the copy has no cached properties
    pending = [job for job in plan.jobs.values() if not is_complete(job.get_directory(output_directory))]
    if pending and not client and (workers > 1 or torch_device.type == "cuda"):
        start_fork_server()
    unprepared = [job for job in pending if isinstance(job, PrepareJob)]
    results = dispatch_jobs(unprepared, context, client, device, make_graph)
    for job, failure in track_progress(results, "Preparing scenes", len(unprepared)):
        require_success(job, failure, output_directory)  # every method needs it
    _require_usable(plan, list(workspace.splits))
    record_scene_sizes(run, workspace, list(workspace.splits))
    if finished_rows:
        require_same_points(output_directory, run)
    _log_split_sizes(run, workspace)
    pending = [job for job in pending if not isinstance(job, PrepareJob)]
    if not pending:
        log_message("Everything is already done; nothing is trained.")
    elif before_training and not client:
        before_training(pending, context)

    failures: dict[str, str] = {}  # by the job's relative directory
    for job, failure in dispatch_jobs(pending, context, client, device, make_graph):
        if not failure:
            _log_duration(job, output_directory)
        else:
            if failure not in failures.values():  # otherwise it comes from an input
                log_message(describe_failure(job, failure, output_directory))
            failures[job.relative_directory] = failure
        if isinstance(job, ScoreJob):
            _write_run_record(run, finished_rows, failures, output_directory)
    return _write_run_record(run, finished_rows, failures, output_directory)


def run_single_job(parts: dict[Path, Recipe], job_id: str, device: str) -> None:
    """Run the job `job_id`, after any of its inputs that are missing."""
    torch_device = choose_device(device)
    with lock_cache():
        plans = ((output_directory, make_plan(recipe)) for output_directory, recipe in parts.items())
        output_directory, plan = next(
            ((output_directory, plan) for output_directory, plan in plans if job_id in plan.jobs), (None, None)
        )
        if output_directory is None or plan is None:
            raise InputError(f"--job {job_id}: no such job with this recipe, data and options. --dry-run lists them.")
        require_run_directory(output_directory)
        load_finished_rows(output_directory, make_run_record(plan.workspace, plan.rows, plan.previews))
        write_jobs(output_directory, plan.list_jobs())
        pending = [
            job
            for job in plan.jobs[job_id].iterate_dependencies(set())
            if not is_complete(job.get_directory(output_directory))
        ]
        for job, failure in run_in_process(pending, ExecutionContext(plan.workspace, output_directory, torch_device)):
            require_success(job, failure, output_directory)
            _log_duration(job, output_directory)


def _require_usable(plan: Plan, splits: list[str]) -> None:
    configs = {job.config.method: job.config for job in plan.jobs.values() if isinstance(job, MethodJob)}
    needs_images = any(config.method_type.needs_images for config in configs.values())
    for split in splits:
        require_visible_points(plan.workspace, split, needs_images)
        require_labels(plan.workspace, split)
    required_fields = {
        (job.config.method, job.config.settings.cloud_fields()) for job in plan.jobs.values() if isinstance(job, FitJob)
    }
    for method, fields in sorted(required_fields):
        require_fields(plan.workspace, method, fields)


def _make_graph(recipe: Recipe) -> tuple[Workspace, dict[str, Job]]:
    plan = Plan(Workspace(recipe))
    return plan.workspace, plan.jobs


def _log_duration(job: Job, output_directory: Path) -> None:
    if type(job) in _PAST_TENSES:
        seconds = read_json(job.get_directory(output_directory) / "job.json")["seconds"]
        if seconds >= _MIN_LOGGED_SECONDS or (isinstance(job, FitJob) and "steps" in job.config.values):
            log_message(f"{_PAST_TENSES[type(job)]} {job.title} in {seconds:.0f} s.")


def _log_split_sizes(run: Run, workspace: Workspace) -> None:
    if not any("part" in scene.details for scene in workspace.splits["train"]):
        return
    counts = {}
    for split, scenes in run.scenes.items():
        labelled = [scene["class_counts"] for scene in scenes if "class_counts" in scene]
        if labelled:
            counts[split] = np.sum(labelled, axis=0)
    rows = [[name, *(f"{values[index]:,}" for values in counts.values())] for index, name in enumerate(run.classes)]
    alignment = ["left"] + ["right"] * len(counts)
    log_message(tabulate(rows, ["Points per class", *counts], colalign=alignment, disable_numparse=True))


def _write_run_record(run: Run, finished_rows: list[Row], failures: dict[str, str], output_directory: Path) -> Run:
    """Merge the planned rows of `run` into `finished_rows`. Rows of older code come last, and so get the suffix."""
    rows = {row.identity: row for row in finished_rows}
    for row in run.rows:
        failure = next((failures[score] for score in row.scores.values() if score in failures), None)
        if failure:
            rows[row.identity] = replace(row, failure=failure)
        elif all(is_complete(output_directory / score) for score in row.scores.values()):
            rows[row.identity] = add_selected_settings(row, output_directory) if row.tuning else row
    code = {row.title: row.code for row in run.rows}
    recorded = replace(run, rows=sorted(rows.values(), key=lambda row: code.get(row.title, row.code) != row.code))
    recorded.write(output_directory)
    return recorded
