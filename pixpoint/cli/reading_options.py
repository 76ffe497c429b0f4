"""The options that say how a survey's files are read. Every command on single clouds takes all of them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

# One for each entry of workflows.inputs.ReadingOptions.
_OPTIONS = {
    "calibration": (Path, "For a table of poses. Default: the calibration XML beside it."),
    "crs": (str, "The cloud's CRS, such as EPSG:32632, where its file names none."),
    "height_offset": (float, "Added to every camera's height: minus the geoid height."),
    "units": (str, "Of the cloud, where its file does not say: m, ft, us-ft, cm or mm; or two, as in m,ft."),
    "up": (str, "The cloud's axis that points up, such as y or -z. Default: z."),
    "columns": (str, "Names for the columns of a text cloud, such as id,y,x,z,class."),
    "pose_columns": (str, "Names for the columns of a table of poses, such as name,x,y,z,omega,phi,kappa."),
    "angle_unit": (str, "Of a table of poses: degrees, gon or radians. Default: as its header says, or degrees."),
    "zero_pitch": (str, "For poses in yaw, pitch and roll: where the camera looks at a pitch of 0, down or level."),
    "label_map": (Path, "Names the colours of colour masks. Default: a labelmap.txt beside them."),
    "masks_drawn_on": (str, "For images with an EXIF rotation of 180 degrees: stored or upright."),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `**reading` of `command` with these options, in the signature that Typer sees."""
    signature = inspect.signature(command)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "reading"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[value_type | None, Option(help=text)],
        )
        for name, (value_type, text) in _OPTIONS.items()
    ]
    command.__signature__ = signature.replace(parameters=[*parameters, *added])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*parameters, *added)}
    return command
