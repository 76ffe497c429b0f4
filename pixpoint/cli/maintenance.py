"""Commands for maintaining a long study."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import pixpoint
from pixpoint.cli.options import Assignments, Benchmark, Data, Device, NameList, SettingsFile, parse_settings


def doctor(
    device: Device = "auto",
    precision: Annotated[str, Option(help="auto, 32-true or bf16-mixed.")] = "auto",
) -> None:
    """Test that this machine trains and predicts correctly, and measure its speed."""
    diagnosis = pixpoint.doctor(device, precision)
    print(diagnosis)
    if not diagnosis.passed:
        raise Exit(1)


def status(
    directory: Annotated[Path, Argument(metavar="OUT", help="The directory of a run, finished or not.")],
) -> None:
    """Show which jobs of a run are done, running and failed."""
    print(pixpoint.status(directory))


def fetch(
    benchmark: Benchmark,
    data: Data = None,
    methods: NameList = None,
    assignments: Assignments = None,
    settings_file: SettingsFile = None,
) -> None:
    """Download the weights that a benchmark starts from, for machines without a network."""
    names = pixpoint.fetch(benchmark, data, methods, parse_settings(assignments), settings_file)
    print(f"In Hugging Face's cache: {', '.join(names)}." if names else "These methods need no download.")


def cache(clear: Annotated[bool, Option("--clear", help="Delete it. Runs and their results stay.")] = False) -> None:
    """Show what the cache holds."""
    from pixpoint.paging import get_cache_directory

    sizes = pixpoint.cache(clear)
    print(get_cache_directory(), *(f"{size / 1e6:12,.1f} MB  {kind}" for kind, size in sizes.items()), sep="\n")
    if clear:
        print(f"Cleared {sum(sizes.values()) / 1e6:,.1f} MB.")
