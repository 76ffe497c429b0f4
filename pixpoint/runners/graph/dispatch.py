"""Choose where jobs run: on a Dask cluster, in a process pool, or in this process."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pixpoint.errors import JobError
from pixpoint.runners.graph.cluster import GraphFactory, run_on_cluster
from pixpoint.runners.graph.execution import JobResult, run_in_process
from pixpoint.runners.graph.jobs import ExecutionContext, Job, PrepareJob
from pixpoint.runners.graph.process_pool import run_in_pool
from pixpoint.store.jobs import get_failure_log

if TYPE_CHECKING:
    from distributed import Client


def dispatch_jobs(
    jobs: Sequence[Job], context: ExecutionContext, client: "Client | None", device: str, make_graph: GraphFactory
) -> Iterator[JobResult]:
    """`device` and `make_graph` are for the workers of `client`."""
    if client:
        return run_on_cluster(client, make_graph, jobs, context.output_directory, device)
    is_multithreaded = all(isinstance(job, PrepareJob) for job in jobs)
    return run_in_process(jobs, context) if context.workers == 1 or is_multithreaded else run_in_pool(jobs, context)


def require_success(job: Job, failure: str | None, output_directory: Path) -> None:
    if failure:
        raise JobError(describe_failure(job, failure, output_directory))


def describe_failure(job: Job, failure: str, output_directory: Path) -> str:
    return f"Failed to {failure}. Details: {get_failure_log(output_directory, job.id)}"
