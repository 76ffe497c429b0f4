"""The command that classifies a survey from a few labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pixpoint
from pixpoint.cli.options import (
    Assignments,
    Device,
    HeightAboveGround,
    Noise,
    Scheduler,
    SettingsFile,
    Slurm,
    Workers,
    parse_settings,
    print_report,
)


def label(
    dataset: Annotated[Path, Argument(help="A dataset.yaml with classes and scenes.")],
    out: Annotated[Path, Option(help="The directory for the clouds, the client's page and the review page.")],
    min_confidence: Annotated[float, Option(help="From 0 to 1. A point below it stays unclassified.")] = 0,
    methods: Annotated[str | None, Option(help="geometry-mlp, probe-fusion or both. Default: all that apply.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    assignments: Assignments = None,
    settings_file: SettingsFile = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
    slurm: Slurm = None,
    workers: Workers = None,
    height_above_ground: HeightAboveGround = False,
    noise: Noise = False,
) -> None:
    """Classify a whole survey from a few labels, and write a page for reviewing it."""
    settings = parse_settings(assignments)
    result = pixpoint.label(
        dataset,
        out,
        min_confidence,
        methods,
        seed,
        settings,
        settings_file,
        device,
        scheduler,
        slurm,
        workers,
        height_above_ground,
        noise,
    )
    print_report(result.summary, out)
