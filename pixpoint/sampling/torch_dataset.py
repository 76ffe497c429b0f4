"""Prepared scenes as a torch Dataset, for a user's own training loop."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.tiles import Tile
from pixpoint.scene import NO_LABEL
from pixpoint.store.ground_truth import GroundTruth

Sample = dict[str, Tensor]

_REQUIRED_FIELDS = ("xyz", "height", "normal")
_OPTIONAL_FIELDS = ("intensity", "rgb")  # given where every scene has them


class TileDataset(Dataset[Sample]):
    """Tiles that contain every voxel of the scenes once. docs/api.md lists a sample's tensors."""

    def __init__(
        self, scenes: Sequence[LabelledScene], points: int, views: int, images: int, image_side: int | None
    ) -> None:
        self._scenes = scenes
        self._views = views
        self._images = images
        self._image_side = image_side
        self._fields = [
            *_REQUIRED_FIELDS,
            *(name for name in _OPTIONAL_FIELDS if all(name in scene.arrays for scene in scenes)),
        ]
        self._tiles = [
            (scene_index, tile.rows.astype(np.int32))
            for scene_index, scene in enumerate(scenes)
            for tile, _ in scene.tiles(points, margin=0)
        ]

    def __len__(self) -> int:
        return len(self._tiles)

    def __getitem__(self, index: int) -> Sample:
        scene_index, rows = self._tiles[index]
        scene = self._scenes[scene_index]
        tile = Tile(scene.unlabelled, rows)
        ground_truth = GroundTruth.read(scene.labels)
        raw_index = tile["raw_index"].astype(np.int64)
        labels = np.full(len(tile), NO_LABEL) if ground_truth is None else ground_truth.labels[raw_index]
        arrays = {name: tile[name] if name == "rgb" else tile[name].astype(np.float32) for name in self._fields}
        arrays |= {"labels": labels.astype(np.int64), "raw_index": raw_index}
        arrays |= {"scene": np.array([scene_index]), "origin": tile.origin[None].astype(np.float64)}
        return {name: torch.from_numpy(values) for name, values in arrays.items()} | self._read_images(tile)

    def _read_images(self, tile: Tile) -> Sample:
        pairs = tile.pairs()
        views, counts = np.unique(pairs["view"], return_counts=True)
        pairs = pairs.subset(np.isin(pairs["view"], views[np.argsort(-counts, kind="stable")[: self._images]]))
        pairs = pairs.subset(pairs.rank() < self._views)
        views, image = np.unique(pairs["view"], return_inverse=True)
        images = [torch.tensor(tile.photograph(view, self._image_side)).permute(2, 0, 1) for view in views.tolist()]
        sizes = torch.tensor([pixels.shape[:0:-1] for pixels in images], dtype=torch.int64).reshape(-1, 2)
        return {
            "images": _concatenate_images([pixels[None] for pixels in images]),
            "image_size": sizes,
            "pair_point": torch.from_numpy(pairs.point.astype(np.int64)),
            "pair_image": torch.from_numpy(image.astype(np.int64)),
            "pair_uv": torch.from_numpy(pairs["position"].astype(np.float32)) * sizes[image],
        }

    @staticmethod
    def collate(samples: Sequence[Sample]) -> Sample:
        """Concatenate the points, images and pairs of `samples`. `batch` holds each point's sample index."""
        batch = {name: torch.cat([sample[name] for sample in samples]) for name in samples[0] if name != "images"}
        batch["images"] = _concatenate_images([sample["images"] for sample in samples])
        points, images, pairs = (
            torch.tensor([len(sample[name]) for sample in samples]) for name in ("xyz", "images", "pair_point")
        )
        batch["pair_point"] += (points.cumsum(0) - points).repeat_interleave(pairs)
        batch["pair_image"] += (images.cumsum(0) - images).repeat_interleave(pairs)
        batch["batch"] = torch.repeat_interleave(points)
        return batch


def _concatenate_images(groups: Sequence[Tensor]) -> Tensor:
    """Return (n, 3, height, width) uint8, padded on the right and at the bottom to the largest size."""
    filled = [group for group in groups if len(group)]
    if not filled:
        return torch.zeros((0, 3, 0, 0), dtype=torch.uint8)
    height = max(group.shape[2] for group in filled)
    width = max(group.shape[3] for group in filled)
    return torch.cat(
        [functional.pad(group, (0, width - group.shape[3], 0, height - group.shape[2])) for group in filled]
    )
