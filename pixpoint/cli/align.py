"""The `align` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pixpoint
from pixpoint.cli.reading_options import with_reading_options
from pixpoint.cli.surveys import CloudFile, Images


@with_reading_options
def align(
    cloud: CloudFile,
    cameras: Annotated[Path, Option(help="The export of a photogrammetry program, as a file or a directory.")],
    out: Annotated[Path, Option(help="The directory for the corrected COLMAP model and before-and-after images.")],
    images: Images = None,
    per: Annotated[
        str, Option(help="'rig': cameras share a rotation. 'photograph': one each. 'auto': decide from the data.")
    ] = "auto",
    ignore_colour: Annotated[
        bool, Option("--ignore-colour", help="For a cloud that was coloured from these poses, and so agrees with them.")
    ] = False,
    **reading: Any,
) -> None:
    """Correct the rotation of cameras relative to the cloud, without labels."""
    print(pixpoint.align(cloud, cameras, images, out, per, ignore_colour, **reading).summary)
