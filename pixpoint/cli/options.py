"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Benchmark = Annotated[str, Argument(help="A name from 'list', or the path of a dataset.yaml or a recipe.")]
RunDirectory = Annotated[Path, Argument(metavar="OUT", help="The directory of a finished run.")]
Data = Annotated[Path | None, Option(help="The dataset's directory.")]
Assignments = Annotated[list[str] | None, Option("--set", help="key=value, or method.key=value. May be repeated.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
MethodName = Annotated[str, Option(help="A method of the run.")]
Seed = Annotated[int | None, Option(help="Default: the method's lowest.")]
Variant = Annotated[str | None, Option(help="Which row, where a sweep made several.")]
NameList = Annotated[str | None, Option(help="Comma-separated. Default: the recipe's.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler whose workers do the jobs.")]
Slurm = Annotated[Path | None, Option(help="A YAML file of options for workers on a SLURM cluster.")]
HeightAboveGround = Annotated[
    bool, Option("--height-above-ground", help="Add the field HeightAboveGround, in the unit of the file's z.")
]
Noise = Annotated[bool, Option("--noise", help="Give isolated low and high points the LAS noise codes 7 and 18.")]
Workers = Annotated[int | None, Option(help="Parallel jobs on this CPU, each on one thread.")]
SettingsFile = Annotated[
    Path | None, Option("--settings-file", help="A YAML file of settings, each for whichever methods have it.")
]


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    from pixpoint.benchmarks.layers import parse_assignments

    return parse_assignments(assignments or ())


def print_report(summary: str, directory: Path) -> None:
    print(summary, f"\n\nReport: {directory / 'report.html'}")
