"""Run the stages of `label` as job graphs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pixpoint.benchmarks.recipe import Recipe
from pixpoint.console import track_progress
from pixpoint.runners.devices import choose_device
from pixpoint.runners.graph.dispatch import dispatch_jobs, require_success
from pixpoint.runners.graph.jobs import ExecutionContext, Job
from pixpoint.runners.graph.process_pool import choose_worker_count
from pixpoint.runners.labelling.workspace import SurveyWorkspace
from pixpoint.store.files import is_complete
from pixpoint.store.labelling import JOBS_DIRECTORY

if TYPE_CHECKING:
    from distributed import Client

type StagePlanner[J: Job] = Callable[[SurveyWorkspace], Sequence[J]]


class StageExecutor:
    def __init__(
        self, workspace: SurveyWorkspace, directory: Path, device: str, client: "Client | None", workers: int | None
    ) -> None:
        self.workspace = workspace
        self._directory = directory
        self._device = device
        self._client = client
        torch_device = choose_device("cpu" if client else device)
        workers = choose_worker_count(workers, workspace.recipe.file.workers, torch_device)
        self._context = ExecutionContext(workspace, directory / JOBS_DIRECTORY, torch_device, workers)

    def run_stage[J: Job](self, title: str, plan_stage: StagePlanner[J]) -> Sequence[J]:
        """Complete and return the jobs of `plan_stage`. A complete job's inputs may have been deleted."""
        final_jobs = plan_stage(self.workspace)
        pending = self._select_pending(_list_with_inputs(self._select_pending(final_jobs)))
        make_graph = partial(_make_graph, replace(self.workspace.recipe), self._directory, plan_stage)
        results = dispatch_jobs(pending, self._context, self._client, self._device, make_graph)
        for job, failure in track_progress(results, title, len(pending)):
            require_success(job, failure, self._context.output_directory)
        return final_jobs

    def _select_pending(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if not is_complete(job.get_directory(self._context.output_directory))]


def _make_graph(
    recipe: Recipe, directory: Path, plan_stage: StagePlanner[Job]
) -> tuple[SurveyWorkspace, dict[str, Job]]:
    workspace = SurveyWorkspace(recipe, directory)
    return workspace, {job.id: job for job in _list_with_inputs(plan_stage(workspace))}


def _list_with_inputs(jobs: Sequence[Job]) -> list[Job]:
    visited: set[str] = set()
    return [dependency for job in jobs for dependency in job.iterate_dependencies(visited)]
