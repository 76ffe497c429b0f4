"""The labels of the raw points. Only scoring and checks read them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pixpoint.store.arrays import map_arrays, write_arrays


@dataclass(frozen=True)
class GroundTruth:
    """One row per raw point."""

    labels: np.ndarray
    block: np.ndarray  # index into block_cells
    block_cells: np.ndarray
    weights: np.ndarray | None = None

    def write(self, directory: Path) -> None:
        write_arrays(directory / "truth.h5", vars(self))

    @classmethod
    def read(cls, directory: Path) -> "GroundTruth | None":
        return cls(**map_arrays(directory / "truth.h5")) if (directory / "truth.h5").exists() else None
