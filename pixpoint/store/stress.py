"""The faults of `stress`, and its results in a run directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pixpoint.store.files import is_complete, read_json
from pixpoint.store.runs import check_format

ELSEWHERE = "elsewhere"
RESULT_FILE = "result.json"


@dataclass(frozen=True)
class Fault:
    label: str
    levels: tuple[float, ...]
    of_cameras: bool = True


FAULTS = {
    "rotation": Fault("camera rotation (degrees per axis)", (0.25, 0.5, 1, 2)),
    "position": Fault("camera position (m per axis)", (0.05, 0.2, 0.5)),
    "missing": Fault("missing cameras (share)", (0.25, 0.5, 0.75, 1)),
    "darkness": Fault("darkness (stops)", (2, 4, 6)),
    "overexposure": Fault("overexposure (stops)", (1, 2, 3)),
    "blur": Fault("blur (% of the image's side)", (0.1, 0.3, 1)),
    "thinning": Fault("missing points (share)", (0.5, 0.75, 0.9), of_cameras=False),
    "noise": Fault("point noise (m per axis)", (0.02, 0.05, 0.1), of_cameras=False),
}


def read_stress_results(directory: Path) -> list[dict[str, Any]]:
    """Each has the `scores` directory of its row, the `fault`, its `level` and the confusion `matrix`."""
    files = (path for path in sorted(directory.glob(f"stress/[0-9a-f]*/{RESULT_FILE}")) if is_complete(path.parent))
    return [check_format(read_json(path), path) for path in files]
