"""Run a job, measure it, and schedule jobs in dependency order."""

import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import torch

from pixpoint.errors import InputError, describe_error, preserve_interrupts
from pixpoint.runners.devices import describe_device, get_peak_memory, reset_peak_memory
from pixpoint.runners.graph.jobs import ExecutionContext, Job
from pixpoint.store.features import take_feature_costs
from pixpoint.store.files import build_once, write_json, write_text
from pixpoint.store.image_cache import clear_image_cache
from pixpoint.store.jobs import get_failure_log
from pixpoint.store.keys import hash_values

JobResult = tuple[Job, str | None]  # a job, and its failure message


@dataclass
class ResourceUsage:
    idle_bytes: int | None  # of the device's memory, before the work
    peak_bytes: int | None = None
    seconds: float = 0  # without the time that cached features took to compute
    features: dict[Path, float] = field(default_factory=dict)  # that time, for each feature directory that was used


def run_in_process(jobs: Sequence[Job], context: ExecutionContext) -> Iterator[JobResult]:
    started: list[Job] = []
    return schedule_jobs(jobs, started.append, lambda: (started[0], run_job(started.pop(), context)), max_running=1)


def schedule_jobs(
    jobs: Sequence[Job],
    start: Callable[[Job], None],
    wait_for_result: Callable[[], JobResult],
    max_running: float = math.inf,
) -> Iterator[JobResult]:
    """Start each job, in order, once its inputs are done, and yield the results. A failure propagates to dependents."""
    waiting = list(jobs)
    unfinished = {job.id for job in jobs}
    failures: dict[str, str | None] = {}
    while unfinished:
        ready = (job for job in waiting if unfinished.isdisjoint(source.id for source in job.inputs))
        job = next(ready, None) if len(unfinished) - len(waiting) < max_running else None
        if job is None:
            job, failure = wait_for_result()
        else:
            waiting.remove(job)
            failure = _find_input_failure(job, failures)
            if not failure:
                start(job)
                continue
        failures[job.id] = failure
        unfinished.remove(job.id)
        yield job, failure


def _find_input_failure(job: Job, failures: dict[str, str | None]) -> str | None:
    return next((failure for source in job.inputs if (failure := failures.get(source.id))), None)


def run_job(job: Job, context: ExecutionContext) -> str | None:
    """Run `job`, whose inputs must be done, and return its failure message. InputError and OSError stop the run."""
    log = get_failure_log(context.output_directory, job.id)
    log.unlink(missing_ok=True)
    try:
        build_once(job.get_directory(context.output_directory), partial(_execute_timed, job, context))
    except (InputError, OSError):
        raise
    except Exception as error:  # a plug-in may raise anything; the other jobs continue
        cause = describe_error(error).splitlines()[0]
        failure = f"{job.kind} {job.title}: {cause}"
        write_text(log, f"{failure}\n\n{traceback.format_exc()}")
        return failure
    job.clean_up(context)
    return None


@contextmanager
def measure_resources(device: torch.device) -> Iterator[ResourceUsage]:
    """Yield a record that is completed on exit."""
    clear_image_cache()  # so that earlier work affects neither time nor memory
    reset_peak_memory(device)
    take_feature_costs()
    usage = ResourceUsage(get_peak_memory(device))
    started = time.perf_counter()
    yield usage
    features = take_feature_costs()
    usage.seconds = time.perf_counter() - started - features.computing
    usage.peak_bytes = get_peak_memory(device)
    usage.features = features.used


@preserve_interrupts()
def _execute_timed(job: Job, context: ExecutionContext, directory: Path) -> None:
    with measure_resources(context.device) as usage:
        job.execute(context, directory)
    job.annotate(context, directory)
    record = {
        "seconds": usage.seconds,
        "features": {hash_values(path.parts[-3:]): seconds for path, seconds in usage.features.items()},
        "device": describe_device(context.device),
        "peak_bytes": usage.peak_bytes,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    write_json(directory / "job.json", record)
