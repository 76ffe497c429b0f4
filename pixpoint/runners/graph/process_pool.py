"""Run jobs in parallel on this CPU, in single-threaded processes: small networks gain little from more threads."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pickle import PicklingError

import torch

from pixpoint.console import hide_progress, log_message, track_progress
from pixpoint.errors import InputError, JobError, Stopped
from pixpoint.geometry.threads import get_thread_count
from pixpoint.runners.graph.execution import JobResult, run_in_process, run_job, schedule_jobs
from pixpoint.runners.graph.fit import FitJob
from pixpoint.runners.graph.jobs import ExecutionContext, Job
from pixpoint.runners.subprocesses import ChildProcess, Payload, set_up_child


def choose_worker_count(requested: int | None, recipe_limit: int, device: torch.device) -> int:
    """Return `requested`, or by default `recipe_limit` capped at the number of cores."""
    is_supported = device.type == "cpu" and sys.platform == "linux"
    if requested is None:
        return min(recipe_limit, get_thread_count()) if is_supported else 1
    if requested > 1 and not is_supported:
        raise InputError(f"--workers {requested} needs Linux and --device cpu. For several GPUs, use --scheduler.")
    return requested


def run_in_pool(jobs: Sequence[Job], context: ExecutionContext) -> Iterator[JobResult]:
    try:
        payload = Payload(({job.id: job for job in jobs}, context))
    except PicklingError as error:
        log_message(f"{error} Jobs run one at a time.")
        yield from run_in_process(jobs, context)
        return
    with _start_workers(payload, min(context.workers, len(jobs))) as idle:
        busy: dict[Connection, Job] = {}

        def start_job(job: Job) -> None:
            connection = idle.pop()
            connection.send(job.id)
            busy[connection] = job

        def wait_for_result() -> JobResult:
            connection = wait(list(busy))[0]
            assert isinstance(connection, Connection)
            job = busy.pop(connection)
            idle.append(connection)
            return job, _receive_failure(job, connection)

        yield from track_progress(
            schedule_jobs(prioritise_training_inputs(jobs), start_job, wait_for_result, len(idle)), "Jobs", len(jobs)
        )


def prioritise_training_inputs(jobs: Sequence[Job]) -> list[Job]:
    """Move the inputs of fit jobs first, so that the run does not end with one worker on a chain of fits."""
    sources = [source for job in jobs if isinstance(job, FitJob) for source in job.inputs]
    visited: set[str] = set()
    awaited = {job.id for source in sources for job in source.iterate_dependencies(visited)}
    return sorted(jobs, key=lambda job: job.id not in awaited)


def _receive_failure(job: Job, connection: Connection) -> str | None:
    try:
        outcome = connection.recv()
    except (EOFError, ConnectionResetError):
        raise JobError(
            f"The worker that was to {job.kind} {job.title} died, perhaps out of memory. Finished jobs are kept: "
            "repeat the command with --workers 1."
        ) from None
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


@contextmanager
def _start_workers(payload: Payload[tuple[dict[str, Job], ExecutionContext]], count: int) -> Iterator[list[Connection]]:
    """Yield a connection to each worker. On exit they receive SIGTERM, on which training saves a checkpoint."""
    processes: list[ChildProcess] = []
    connections = []
    try:
        for _ in range(count):
            connection, child_connection = Pipe()
            process = ChildProcess(target=_serve_jobs, args=(child_connection, payload))
            with child_connection:
                process.start()
            processes.append(process)
            connections.append(connection)
        yield connections
    finally:
        for worker in processes:
            worker.terminate()
        for worker in processes:
            worker.join()


def _serve_jobs(connection: Connection, payload: Payload[tuple[dict[str, Job], ExecutionContext]]) -> None:
    """Answer each job id with the result of `run_job`, or with an exception that stops the run."""
    set_up_child()
    hide_progress()
    jobs, context = payload.load()
    try:
        while True:
            connection.send(run_job(jobs[connection.recv()], context))
    except EOFError:  # the parent has exited
        return
    except (InputError, OSError, Stopped) as error:
        with suppress(BrokenPipeError):
            connection.send(error)
