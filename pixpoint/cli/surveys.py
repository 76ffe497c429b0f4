"""Commands on single clouds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import pixpoint
from pixpoint.cli.options import (
    Assignments,
    Data,
    Device,
    HeightAboveGround,
    Noise,
    Seed,
    SettingsFile,
    Variant,
    parse_settings,
    print_report,
)
from pixpoint.cli.reading_options import with_reading_options
from pixpoint.errors import InputError

CloudFile = Annotated[Path, Option(help="LAS, LAZ, PLY, E57 or delimited text.")]
_CAMERAS = Option(help="The export of a photogrammetry program, as a file or a directory; or an orthophoto.")
Images = Annotated[Path | None, Option(help="The directory of images.")]
MaxDistance = Annotated[float | None, Option(help="From camera centre to point. Default: no limit.")]
LabelledCloud = Annotated[Path, Option(help="The .las or .laz file to write.")]


@with_reading_options
def predict(
    directory: Annotated[Path, Argument(metavar="OUT", help="The directory of a run, or of an exported model.")],
    cloud: Annotated[Path, Option(help="LAS, LAZ, PLY, E57 or delimited text; or a directory or pattern of tiles.")],
    out: Annotated[Path, Option(help="The .las or .laz file to write, or a directory, where tiles keep their names.")],
    method: Annotated[str | None, Option(help="A method of the run. Default: its only one.")] = None,
    cameras: Annotated[Path | None, _CAMERAS] = None,
    images: Images = None,
    seed: Seed = None,
    variant: Variant = None,
    probabilities: Annotated[Path | None, Option(help="For own-segmenter: the .npy files of these images.")] = None,
    device: Device = "auto",
    field: Annotated[
        str, Option(help="Where the labels go. 'classification' keeps hand labels and names the classes.")
    ] = "label",
    min_confidence: Annotated[float, Option(help="From 0 to 1. A point below it stays unclassified.")] = 0,
    height_above_ground: HeightAboveGround = False,
    noise: Noise = False,
    **reading: Any,
) -> None:
    """Label a new survey with a trained method."""
    pixpoint.predict(
        directory,
        method,
        cloud,
        out,
        cameras,
        images,
        seed,
        variant,
        probabilities,
        device,
        field,
        min_confidence,
        height_above_ground,
        noise,
        **reading,
    )


@with_reading_options
def map_points(
    cloud: CloudFile,
    cameras: Annotated[Path, _CAMERAS],
    out: Annotated[Path, Option(help="The HDF5 file to write.")],
    max_distance: MaxDistance = None,
    images: Images = None,
    **reading: Any,
) -> None:
    """Find the pixel of every point in every image that sees it."""
    pixpoint.map(cloud, cameras, out, max_distance, images, **reading)


@with_reading_options
def transfer(
    cloud: CloudFile,
    cameras: Annotated[Path, _CAMERAS],
    masks: Annotated[Path, Option(help="The directory of masks: PNG files of class ids, with 255 for none.")],
    out: LabelledCloud,
    images: Images = None,
    max_distance: MaxDistance = None,
    fill: Annotated[bool, Option("--fill", help="Give a point without a label that of the nearest with one.")] = False,
    **reading: Any,
) -> None:
    """Label a cloud from the masks of its images."""
    pixpoint.transfer(cloud, cameras, masks, out, images, max_distance, fill, **reading)


def score(
    files: Annotated[
        list[Path],
        Argument(metavar="TRUTH PREDICTION", help="With --benchmark: only predictions, as files or a directory."),
    ],
    out: Annotated[Path, Option(help="The CSV file to write. With --benchmark: the run directory to join or start.")],
    truth_field: str = "classification",
    prediction_field: str = "label",
    ignore: Annotated[
        str | None, Option(help="True ids that are not scored, or 'none'. Default: those that mean unclassified.")
    ] = None,
    benchmark: Annotated[str | None, Option(help="Score as this benchmark does, as a row of its leaderboard.")] = None,
    data: Data = None,
    assignments: Assignments = None,
    settings_file: SettingsFile = None,
    name: Annotated[str | None, Option(help="Of the row. Default: the prediction's file name.")] = None,
    seed: Annotated[int, Option(min=0, help="Which of your model's runs this is.")] = 0,
    split: Annotated[str | None, Option(help="Default: the first that the benchmark scores.")] = None,
    replace: Annotated[bool, Option("--replace", help="Replace the predictions of this name and seed.")] = False,
    description: Annotated[str, Option(help="A line on the model, which the report prints with the row.")] = "",
    inputs: Annotated[Literal["points", "images", "both"] | None, Option(help="What the model reads.")] = None,
    classes: Annotated[
        str | None, Option(help="The class of each predicted id: road,car,null or 2=road,6=car. Default: raw ids.")
    ] = None,
    columns: Annotated[str | None, Option(help="Names for the columns of text clouds, such as id,y,x,z,class.")] = None,
) -> None:
    """Score labels against those of a cloud with the same points in the same order, or against a benchmark."""
    scored = pixpoint.score(
        files,
        out=out,
        truth_field=truth_field,
        prediction_field=prediction_field,
        ignore=None if ignore is None else _parse_ids(ignore),
        benchmark=benchmark,
        data=data,
        settings=parse_settings(assignments) if assignments else None,
        settings_file=settings_file,
        name=name,
        seed=seed,
        split=split,
        replace=replace,
        description=description,
        inputs=inputs,
        classes=classes,
        columns=columns,
    )
    if benchmark:
        print_report(scored.summary, out)
    else:
        print(scored.summary)


def _parse_ids(text: str) -> list[int]:
    try:
        return [int(word) for word in text.lower().replace(",", " ").split() if word != "none"]
    except ValueError as error:
        raise InputError(f"--ignore {text}: expected integers, such as 0,1, or 'none'.") from error
