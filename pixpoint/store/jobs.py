"""The job list of a run directory, and the state of each job."""

from dataclasses import asdict, dataclass
from pathlib import Path

from pixpoint.errors import wrap_read_errors
from pixpoint.paging import get_cache_directory
from pixpoint.store.files import is_being_built, is_complete, read_json, write_json

_DIRECTORIES = {
    "fit": "models",
    "observe": "observations",
    "trial": "trials",
    "predict": "predictions",
    "score": "scores",
    "preview": "previews",
}


def get_relative_directory(job_id: str) -> str:
    kind, _, name = job_id.partition("-")
    return f"{_DIRECTORIES[kind]}/{name}"


def get_job_directory(output_directory: Path, job_id: str) -> Path:
    kind, _, name = job_id.partition("-")
    return (
        get_cache_directory() / "prepared" / name
        if kind == "prepare"
        else output_directory / get_relative_directory(job_id)
    )


def get_failure_log(output_directory: Path, job_id: str) -> Path:
    return output_directory / "failures" / f"{job_id}.txt"


@dataclass(frozen=True)
class JobEntry:
    id: str
    title: str

    def get_state(self, output_directory: Path) -> str:
        directory = get_job_directory(output_directory, self.id)
        if is_complete(directory):
            return "done"
        if is_being_built(directory):
            return "running"
        return "failed" if get_failure_log(output_directory, self.id).exists() else "to do"


def write_jobs(output_directory: Path, jobs: list[JobEntry]) -> None:
    write_json(output_directory / "jobs.json", [asdict(job) for job in jobs])


def read_jobs(output_directory: Path) -> list[JobEntry]:
    description = "the list of jobs that 'pixpoint run' leaves"
    with wrap_read_errors(output_directory / "jobs.json", description):
        return [JobEntry(**job) for job in read_json(output_directory / "jobs.json", description)]
