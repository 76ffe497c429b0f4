"""`load_dataset`: a benchmark's data for a custom training loop."""

from collections.abc import Mapping
from typing import Any

from pixpoint.benchmarks.recipe import Benchmark
from pixpoint.console import track_progress
from pixpoint.errors import make_unknown_name_error
from pixpoint.runners.leakage import require_disjoint_splits
from pixpoint.runners.workspace import Workspace
from pixpoint.sampling.torch_dataset import TileDataset
from pixpoint.workflows.inputs import PathLike
from pixpoint.workflows.run import load_checked_recipe


class LoadedDataset:
    """The same splits, voxels and mappings that the benchmark's own methods get."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @property
    def classes(self) -> list[str]:
        """Names, by the index that labels hold."""
        return list(self._workspace.dataset.classes.names)

    @property
    def splits(self) -> list[str]:
        return list(self._workspace.splits)

    def samples(
        self, split: str, points: int = 50_000, views: int = 4, images: int = 16, image_side: int | None = 1280
    ) -> TileDataset:
        """Return a torch Dataset of tiles of about `points` points.

        Each point has its nearest `views`, among the `images` images that show most of the tile. Larger images are
        scaled down to `image_side`.
        """
        if split not in self.splits:
            raise make_unknown_name_error("split", split, self.splits)
        clouds = [scene for scene in self._workspace.splits[split] if scene.read_cloud]
        scenes = [self._workspace.prepare(scene) for scene in track_progress(clouds, "Preparing scenes")]
        return TileDataset(scenes, points, views, images, image_side)


def load_dataset(
    benchmark: Benchmark, data: PathLike | None = None, settings: Mapping[str, Any] | None = None
) -> LoadedDataset:
    workspace = Workspace(load_checked_recipe(benchmark, data, None, None, settings, None))
    require_disjoint_splits(workspace)
    return LoadedDataset(workspace)
