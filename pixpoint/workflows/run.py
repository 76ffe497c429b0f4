"""`run` and `fetch`. The recipe is validated before torch is imported, so that mistakes are reported at once."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pixpoint.benchmarks.recipe import Benchmark, Methods, Recipe, Seeds, format_value, load_recipe
from pixpoint.errors import InputError
from pixpoint.workflows.inputs import PathLike, as_path

if TYPE_CHECKING:
    from pixpoint.workflows.run_handle import RunHandle


def run(
    benchmark: Benchmark,
    data: PathLike | None = None,
    out: PathLike | None = None,
    methods: Methods | None = None,
    seeds: Seeds | None = None,
    settings: Mapping[str, Any] | None = None,
    settings_file: PathLike | None = None,
    device: str = "auto",
    dry_run: bool = False,
    job: str | None = None,
    scheduler: str | None = None,
    slurm: PathLike | None = None,
    workers: int | None = None,
) -> "RunHandle | str | None":
    """Train, predict and score every method, write the report, and return the run.

    `benchmark` is a name, a YAML file or a subclass of Dataset. `methods` are names or subclasses of Method. `dry_run`
    logs the estimated time, disk and memory, and returns the table of jobs. `workers` is the number of single-threaded
    jobs that run in parallel on this CPU. `job` runs only that job, and returns None.
    """
    recipe = load_checked_recipe(benchmark, data, methods, seeds, settings, settings_file)
    validate_executor_options(job, scheduler, slurm, workers)
    directory = Path(out or Path("runs", recipe.name))
    parts = {directory / name: part for name, part in recipe.parts().items()}

    from pixpoint.diagnostics.resource_estimation import log_dry_run_estimate, log_run_estimate
    from pixpoint.reports.status import format_job_table
    from pixpoint.reports.writer import write_report
    from pixpoint.runners.benchmark import make_plan, run_benchmark, run_single_job
    from pixpoint.runners.graph.cluster import connect_cluster
    from pixpoint.runners.records import lock_run_directory
    from pixpoint.runners.run_recipe import write_run_recipe
    from pixpoint.workflows.run_handle import RunHandle

    if dry_run:
        plans = {subdirectory: make_plan(part) for subdirectory, part in parts.items()}
        log_dry_run_estimate(plans, directory, device, workers)
        return format_job_table({subdirectory: plan.list_jobs() for subdirectory, plan in plans.items()})
    if job:
        run_single_job(parts, job, device)
        return None
    with lock_run_directory(directory), connect_cluster(scheduler, as_path(slurm), directory) as client:
        for subdirectory, part in parts.items():
            run_benchmark(part, subdirectory, device, client, workers, before_training=log_run_estimate)
        options = {"data": data, "out": out, "settings-file": settings_file, "device": device, "workers": workers}
        write_run_recipe(recipe, directory, _format_command(recipe, options), workers)
        return RunHandle(directory, summary=write_report(list(parts), directory))


def _format_command(recipe: Recipe, options: Mapping[str, object]) -> str:
    """Return the command line that is equivalent to a call of `run`."""
    words = ["pixpoint", "run", recipe.source, "--methods", ",".join(recipe.file.methods)]
    words += ["--seeds", ",".join(map(str, recipe.seeds))]
    words += [word for name, value in options.items() if value for word in (f"--{name}", str(value))]
    words += [word for key, value in recipe.typed.items() for word in ("--set", f"{key}={format_value(value, ',')}")]
    return shlex.join(words)


def fetch(
    benchmark: Benchmark,
    data: PathLike | None = None,
    methods: Methods | None = None,
    settings: Mapping[str, Any] | None = None,
    settings_file: PathLike | None = None,
) -> list[str]:
    """Download the pretrained weights of the benchmark's methods and their dependencies, and return their names."""
    recipe = load_checked_recipe(benchmark, data, methods, None, settings, settings_file)

    from pixpoint.runners.graph.method_config import list_method_configs

    configs = {str(config.values): config for part in recipe.parts().values() for config in list_method_configs(part)}
    return sorted({name for config in configs.values() for name in config.settings.fetch()})


def load_checked_recipe(
    benchmark: Benchmark,
    data: PathLike | None,
    methods: Methods | None,
    seeds: Seeds | None,
    settings: Mapping[str, Any] | None,
    settings_file: PathLike | None,
) -> Recipe:
    """Load a recipe, and raise InputError for an unknown name or invalid value before any data is read."""
    recipe = load_recipe(benchmark, as_path(data), methods, seeds, settings or {}, as_path(settings_file))
    for part in recipe.parts().values():
        part.check_names(part.file.methods)
        part.check_values()
    return recipe


def validate_executor_options(
    job: str | None, scheduler: str | None, slurm: PathLike | None, workers: int | None
) -> None:
    if job and (scheduler or slurm):
        raise InputError("--job runs in this process. Leave out --scheduler and --slurm.")
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise InputError(f"--workers {workers}: expected an integer of at least 1.")
    if workers and (job or scheduler or slurm):
        raise InputError("--workers is for a whole run on this machine. Leave out --job, --scheduler and --slurm.")
