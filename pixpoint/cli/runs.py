"""Commands on benchmarks and their runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import pixpoint
from pixpoint.cli.options import (
    Assignments,
    Benchmark,
    Data,
    Device,
    MethodName,
    NameList,
    RunDirectory,
    Scheduler,
    Seed,
    SettingsFile,
    Slurm,
    Variant,
    Workers,
    parse_settings,
    print_report,
)


def run(
    benchmark: Benchmark,
    data: Data = None,
    out: Annotated[Path | None, Option(help="Default: runs/BENCHMARK.")] = None,
    methods: NameList = None,
    seeds: NameList = None,
    assignments: Assignments = None,
    settings_file: SettingsFile = None,
    device: Device = "auto",
    dry_run: Annotated[bool, Option("--dry-run", help="List the jobs; estimate time, disk and memory.")] = False,
    job: Annotated[str | None, Option(help="Do only this job of --dry-run, and any input that it lacks.")] = None,
    scheduler: Scheduler = None,
    slurm: Slurm = None,
    workers: Workers = None,
) -> None:
    """Train, predict and score every method, and write the leaderboard."""
    settings = parse_settings(assignments)
    result = pixpoint.run(
        benchmark, data, out, methods, seeds, settings, settings_file, device, dry_run, job, scheduler, slurm, workers
    )
    if isinstance(result, str):
        print(result)
    elif result:
        print_report(result.summary, result.folder)
        if result.failures:
            raise typer.Exit(1)


def list_names() -> None:
    """Show the benchmarks, datasets and methods."""
    for title, entries in pixpoint.list().items():
        width = max(map(len, entries))
        print(title, *(f"  {name:{width}}  {summary}" for name, summary in entries.items()), "", sep="\n")


def check(
    benchmark: Benchmark,
    data: Data = None,
    out: Annotated[Path | None, Option(help="For the overlay images. Default: runs/BENCHMARK-check.")] = None,
    assignments: Assignments = None,
    settings_file: SettingsFile = None,
    scenes: Annotated[int, Option(min=1, help="The maximum number of scenes to open per split.")] = 12,
) -> None:
    """Is the data complete, aligned and free of leaks?"""
    from pixpoint.workflows.check import DataProblems

    try:
        print(pixpoint.check(benchmark, data, out, parse_settings(assignments), settings_file, scenes).summary)
    except DataProblems as problems:
        print(problems.checked.summary)
        raise


def report(
    runs: Annotated[list[Path], Argument(metavar="OUT...", help="The directories of runs.")],
    out: Annotated[Path | None, Option(help="Default: the run's own directory; for several, runs/report.")] = None,
) -> None:
    """Write one leaderboard from one or more runs."""
    written = pixpoint.report(runs, out)
    print_report(written.summary, written.report.parent)


def stress(
    directory: RunDirectory,
    faults: Annotated[
        str | None, Option(help="Such as rotation,missing=1. Default: every fault, at every level.")
    ] = None,
    methods: Annotated[str | None, Option(help="Comma-separated. Default: all of the run.")] = None,
    seeds: Annotated[str | None, Option(help="Comma-separated. Default: all of the run.")] = None,
    on: Annotated[str | None, Option(help="In place of faults: the benchmark or dataset.yaml of another site.")] = None,
    data: Annotated[Path | None, Option(help="The dataset's directory, if it has moved; or that of --on.")] = None,
    assignments: Assignments = None,
    device: Device = "auto",
    class_map: Annotated[Path | None, Option(help="For --on: a YAML file of the classes that both share.")] = None,
) -> None:
    """Score trained methods again under field faults, or on another site."""
    stressed = pixpoint.stress(
        directory, faults, methods, seeds, on, data, parse_settings(assignments), device, class_map
    )
    print_report(stressed.summary, directory)


def export(
    directory: RunDirectory,
    method: MethodName,
    out: Annotated[Path, Option(help="A new directory, which 'predict' and init_weights then accept.")],
    seed: Seed = None,
    variant: Variant = None,
) -> None:
    """Copy one trained model, so that it works without the run or its data."""
    pixpoint.export(directory, method, out, seed, variant)


def submit(
    directory: RunDirectory,
    method: MethodName,
    out: Annotated[Path, Option(help="A .zip file; for GridNet-HD, a directory.")],
    seed: Seed = None,
    variant: Variant = None,
    pixels: Annotated[bool, Option("--pixels", help="For KITTI-360's 2D benchmark, not its 3D one.")] = False,
) -> None:
    """Write a method's test predictions for the dataset's evaluation server."""
    pixpoint.submit(directory, method, out, seed, variant, pixels)
