"""The layout of the output directory of `label`. Like a run directory it has a run.json, so `predict` takes either."""

import re
from pathlib import Path, PurePosixPath

from pixpoint.formats.clouds import CLOUD_SUFFIXES, las
from pixpoint.store.runs import Run

PROTOCOL_FLAG = "labelling"  # set in the protocol of its run.json
REPORT_PAGE = "report.html"
REVIEW_PAGE = "review.html"
NEXT_CSV = "next.csv"
NEXT_GEOJSON = "next.geojson"
CHECK_CSV = "check.csv"
MODELS_DIRECTORY = "models"
LABELS_DIRECTORY = "labels"  # the labels from reviews and corrections, in a subdirectory per site
JOBS_DIRECTORY = ".jobs"  # intermediate results, until the command succeeds


def is_label_directory(directory: Path) -> bool:
    return (directory / "run.json").exists() and bool(Run.read(directory).protocol.get(PROTOCOL_FLAG))


def get_site_stem(site_name: str) -> str:
    """Return a safe file name. A site's name defaults to its path or pattern, which could leave the directory."""
    path = PurePosixPath(site_name.replace("\\", "/"))
    if path.suffix.lower() in CLOUD_SUFFIXES:
        path = path.with_name(las.remove_copc_suffix(Path(path.name)).stem)
    components = (re.sub(r'[<>:"/|?*\x00-\x1f]', "", part).strip(". ") for part in path.parts)
    return "-".join(filter(None, components)) or "site"


def get_labels_directory(directory: Path, site_name: str) -> Path:
    return directory / LABELS_DIRECTORY / get_site_stem(site_name)
