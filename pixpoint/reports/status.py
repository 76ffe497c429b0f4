"""The output of `status` and of `run --dry-run`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pixpoint.reports.render.table import Table, to_printable
from pixpoint.store.jobs import JobEntry, get_failure_log, read_jobs
from pixpoint.store.runs import find_runs

_STATES = ("done", "running", "failed", "to do")


def format_job_table(jobs: Mapping[Path, Sequence[JobEntry]]) -> str:
    rows = [
        [job.id.partition("-")[0], job.title, job.get_state(run_directory), job.id]
        for run_directory, items in jobs.items()
        for job in items
    ]
    return Table("", ["Job", "Of", "State", "Id"], rows, 4).render("simple")


def format_status(directory: Path) -> str:
    counts, lines = dict[str, Counter[str]](), []
    for run_directory in find_runs(directory, "jobs.json"):
        for job in read_jobs(run_directory):
            kind, state = job.id.partition("-")[0], job.get_state(run_directory)
            counts.setdefault(kind, Counter())[state] += 1
            if state == "running":
                lines.append(f"Running: {kind} {job.title}")
            elif state == "failed":
                log = get_failure_log(run_directory, job.id)
                lines.append(f"Failed to {log.read_text('utf-8').splitlines()[0]}. Details: {log}")
    rows = [[kind, *(str(items[state]) for state in _STATES)] for kind, items in counts.items()]
    return "\n".join([Table("", ["Jobs", *_STATES], rows).render("simple"), *map(to_printable, lines)])
