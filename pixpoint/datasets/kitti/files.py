"""Text files in KITTI's style: rows of numbers, with or without a key."""

from pathlib import Path

import numpy as np

from pixpoint.errors import InputError
from pixpoint.formats.tables import detect_separator, split_cells
from pixpoint.formats.text import is_number, normalise_name, parse_number, read_lines
from pixpoint.scene import find_nearest_rotation


def _split_line(line: str) -> list[str]:
    line = line.strip(" \t;,")
    return split_cells(line, detect_separator(line))


def read_matrices(path: Path, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    """Return the numbers after 'key:' for each key of `sizes`, which gives their expected count."""
    lines = {
        normalise_name(key): rest
        for key, _, rest in (line.partition(":") for line in read_lines(path, "a calibration"))
    }
    matrices = {}
    for key, size in sizes.items():
        cells = _split_line(lines.get(normalise_name(key), ""))
        if len(cells) != size or not all(map(is_number, cells)):
            raise InputError(f"{path}: expected a line '{key}:' with {size} numbers.")
        matrices[key] = np.array([parse_number(cell) for cell in cells])
    return matrices


def read_rows(path: Path, columns: int) -> np.ndarray:
    rows = []
    for number, line in enumerate(read_lines(path, "a list of poses"), 1):
        if cells := _split_line(line):
            if len(cells) != columns or not all(map(is_number, cells)):
                raise InputError(f"{path}, line {number}: expected {columns} numbers, matrices '{line.strip()[:200]}'.")
            rows.append([parse_number(cell) for cell in cells])
    return np.array(rows).reshape(-1, columns)


def parse_pose(numbers: np.ndarray, source: object) -> np.ndarray:
    """Return a 4 x 4 matrix from the 9 numbers of a rotation or the 12 of a pose, row by row."""
    pose = np.eye(4)
    pose[:3, : numbers.size // 3] = numbers.reshape(3, -1)
    find_nearest_rotation(pose[:3, :3], str(source))
    if not np.isfinite(pose).all():
        raise InputError(f"{source}: the pose is not finite.")
    return pose
