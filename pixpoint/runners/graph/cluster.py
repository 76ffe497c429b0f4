"""Run jobs on Dask distributed: on an existing scheduler, or on SLURM through dask-jobqueue."""

import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from pydantic import NonNegativeInt, PositiveInt

from pixpoint.console import log_message
from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.text import read_yaml
from pixpoint.paging import get_cache_directory
from pixpoint.runners.devices import choose_device
from pixpoint.runners.graph.execution import JobResult, run_job, schedule_jobs
from pixpoint.runners.graph.jobs import ExecutionContext, Job
from pixpoint.runners.subprocesses import REGISTRIES
from pixpoint.runners.workspace import Workspace
from pixpoint.settings import Settings
from pixpoint.store.cache import lock_cache
from pixpoint.store.files import write_text
from pixpoint.store.jobs import get_failure_log

if TYPE_CHECKING:
    from dask_jobqueue import SLURMCluster
    from distributed import Client, Future

GraphFactory = Callable[[], tuple[Workspace, Mapping[str, Job]]]  # must be picklable; the jobs are by id
_LOOPBACK = "127.0.0.1"
_worker_lock = threading.Lock()  # torch's seed and device belong to the whole process
_graphs: dict[str, tuple[Workspace, Mapping[str, Job]]] = {}  # by the task's token


@contextmanager
def connect_cluster(scheduler: str | None, slurm: Path | None, output_directory: Path) -> Iterator["Client | None"]:
    """Yield a Dask client, or None if neither `scheduler` nor `slurm` is given."""
    if scheduler and slurm:
        raise InputError("Give either --scheduler or --slurm.")
    if not (scheduler or slurm):
        yield None
        return
    with ExitStack() as stack:
        try:
            from distributed import Client

            address = stack.enter_context(_start_slurm_cluster(slurm, output_directory)) if slurm else scheduler
        except ImportError as error:
            raise InputError(f"{error}. Install pixpoint with its extra 'cluster'.") from error
        try:
            client = stack.enter_context(Client(address, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler {scheduler}: no Dask scheduler answers there ({error}).") from error
        if not client.nthreads():
            log_message("No worker has joined yet. Jobs start once one does.")
        yield client


class SlurmOptions(Settings):
    cores: PositiveInt
    memory: str
    workers: PositiveInt = 1
    gpus: NonNegativeInt = 1
    interface: str | None = None
    queue: str | None = None
    account: str | None = None
    walltime: str = "24:00:00"
    directives: list[str] = []


def _start_slurm_cluster(path: Path, output_directory: Path) -> "SLURMCluster":
    from dask_jobqueue import SLURMCluster

    options = SlurmOptions.parse(read_yaml(path, "the options of a SLURM cluster"), str(path))
    if not shutil.which("sbatch"):
        raise InputError(f"--slurm {path}: this machine has no sbatch. Run it on the cluster's login node.")
    logs = output_directory.resolve() / "slurm"
    logs.mkdir(parents=True, exist_ok=True, mode=0o700)
    no_dashboard = f"{_LOOPBACK}:0"
    host = {} if options.interface else {"host": _LOOPBACK}
    gpus = [f"--gres=gpu:{options.gpus}"] if options.gpus else []
    worker_arguments = ["--nthreads", "1", "--memory-limit", "0", "--no-dashboard", "--dashboard-address", no_dashboard]
    with wrap_read_errors(path, "the options of a SLURM cluster"):
        cluster = SLURMCluster(
            **options.model_dump(exclude={"workers", "gpus", "directives"}),
            n_workers=options.workers,
            processes=1,
            nanny=False,
            job_extra_directives=[*options.directives, *gpus],
            scheduler_options={"dashboard": False, "dashboard_address": no_dashboard} | host,
            worker_extra_args=[*worker_arguments, *(["--host", _LOOPBACK] if host else [])],
            security=True,  # a scheduler runs whatever it is sent, so only holders of this run's keys may connect
            shared_temp_directory=str(logs),
            log_directory=str(logs),
        )
    cluster.adapt(minimum=options.workers, maximum=options.workers)  # replaces a worker whose job has ended
    return cluster


@dataclass(frozen=True)
class _WorkerTask:
    """What a worker needs to rebuild the job graph. Its paths must be valid on the worker."""

    token: str
    make_graph: GraphFactory
    output_directory: Path
    device: str
    threads: int
    directory: Path
    cache: Path
    custom_classes: list[dict[str, type]]  # of each registry


def run_on_cluster(
    client: "Client", make_graph: GraphFactory, jobs: Sequence[Job], output_directory: Path, device: str
) -> Iterator[JobResult]:
    from distributed import as_completed

    task = _WorkerTask(
        token=uuid.uuid4().hex,
        make_graph=make_graph,
        output_directory=output_directory,
        device=device,
        threads=torch.get_num_threads(),
        directory=Path.cwd(),
        cache=get_cache_directory().resolve(),
        custom_classes=[registry.added for registry in REGISTRIES],
    )
    running: dict[Future, Job] = {}
    completed = as_completed(loop=client.loop)

    def start_job(job: Job) -> None:
        future = client.submit(_run_worker_task, task, job.id, key=f"{job.id}-{task.token}")
        running[future] = job
        completed.add(future)

    def wait_for_result() -> JobResult:
        future = next(completed)
        job = running.pop(future)
        return job, _get_failure(future, job, output_directory)

    try:
        yield from schedule_jobs(jobs, start_job, wait_for_result)
    finally:
        client.cancel(list(running))


def _get_failure(future: "Future", job: Job, output_directory: Path) -> str | None:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        failure = f"{job.kind} {job.title}: every worker that tried it died, perhaps out of memory"
        write_text(get_failure_log(output_directory, job.id), f"{failure}\n")
        return failure
    except CancelledError as error:
        raise InputError("The scheduler has gone. Finished jobs are kept: repeat the command.") from error


def _run_worker_task(task: _WorkerTask, job_id: str) -> str | None:
    with _worker_lock:
        os.chdir(task.directory)
        os.environ["PIXPOINT_CACHE"] = str(task.cache)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else task.threads
        torch.set_num_threads(min(task.threads, cores))  # the thread count affects rounding
        if task.token not in _graphs:
            for registry, classes in zip(REGISTRIES, task.custom_classes, strict=True):
                registry.added.update(classes)
            _graphs.clear()
            _graphs[task.token] = task.make_graph()
        workspace, jobs = _graphs[task.token]
        if job_id not in jobs:
            raise InputError(
                "A worker sees other data or another version of pixpoint. Give all the same files and code."
            )
        with lock_cache():
            return run_job(jobs[job_id], ExecutionContext(workspace, task.output_directory, choose_device(task.device)))
