"""The class that runs every method with a 3D backbone: it trains on cylinders and predicts on tiles."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from pixpoint.geometry.cells import compute_columns, find_unique_cells
from pixpoint.geometry.kernel_maps import concatenate_samples
from pixpoint.geometry.voxels import compute_group_means
from pixpoint.methods.base import TrainedMethod, find_module, move_to_model, run, tensor
from pixpoint.methods.settings.components import BACKBONES
from pixpoint.methods.settings.quick import POINTS_PER_SAMPLE
from pixpoint.methods.settings.sparse import SparseSettings
from pixpoint.methods.settings.training import MethodSettings
from pixpoint.methods.smoothing import smooth_probabilities
from pixpoint.models.precision import set_prediction_precision
from pixpoint.models.sparse.backbones import Backbone, BackboneSpec
from pixpoint.models.sparse.batches import VoxelBatch
from pixpoint.models.sparse.convolution import make_grid
from pixpoint.models.sparse.layouts import LAYOUTS
from pixpoint.models.sparse.packing import PackedFeatures
from pixpoint.models.sparse.point_network import Heads, PointHead, PointNetwork
from pixpoint.models.sparse.serialisation import serialise_levels
from pixpoint.models.sparse.unet import SparseUNet
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.sampling.multiscale import (
    compute_intensity_features,
    find_bright_points,
    read_multiscale_features,
)
from pixpoint.sampling.point_inputs import PointInputs
from pixpoint.sampling.training import LabelledTile, TrainingData
from pixpoint.sampling.voxelization import VoxelizedBatch, voxelize_for_prediction, voxelize_for_training

_POINT_SAMPLE_SCENES = 8  # per batch, for the MLP on single points
_INSTANCE_RADIUS_VOXELS = 40  # of a pasted instance
_PATCH_RADIUS_VOXELS = 40  # of a patch of seen points, for the image branch


class SparseMethod[P: SparseSettings](TrainedMethod[P]):
    """A subclass names its components: its network in `build`, and how it reads images in `image_input_type`."""

    settings_type: ClassVar[type[MethodSettings]] = SparseSettings
    _scene_cache: dict[Any, Any] | None = None

    @property
    def voxel_size(self) -> float:
        return self.context.voxel * self.settings.coarsen

    @property
    def radius(self) -> float:
        return self.settings.radius or self.settings.radius_voxels * self.voxel_size

    @property
    def backbone_design(self) -> BackboneSpec:
        """A built-in layout, or a user's class."""
        return self.settings.layout if self.settings.network in LAYOUTS else BACKBONES.load(self.settings.network)

    @property
    def heads(self) -> Heads:
        return Heads(self.settings.fine_head, self.settings.branch_losses, self.settings.backbone_dropout)

    def build(self) -> nn.Module:
        return self.build_point_network()

    def build_point_network(self) -> PointNetwork:
        return PointNetwork(self.settings.inputs, self.backbone_design, self.context.classes, self.heads)

    def list_components(self, model: nn.Module) -> list[str]:
        settings = self.settings
        backbone = next((module for module in model.modules() if isinstance(module, Backbone)), None)
        if backbone is None:  # a subclass's own network
            return super().list_components(model)
        name = settings.network
        if name in LAYOUTS:
            kind = "sparse U-Net" if isinstance(backbone, SparseUNet) else "point transformer"
            name = f"{kind} of widths {'/'.join(map(str, settings.layout.down))}"
        image_components = self.image_input.list_components(model)
        components = [*image_components, f"{name} on {' + '.join(settings.features)}"]
        head = find_module(model, PointHead)
        if head is not None and head.fine is not None:
            components.append("per-point head")
        if head is not None and head.alone is not None:
            image_vote = " and an image classifier" if self.needs_images and image_components else ""
            components.append(f"hybrid vote with a point MLP{image_vote}")
        if settings.turns > 1:
            components.append(f"{settings.turns} test-time augmentations")
        return components

    def prepare_training(self, model: nn.Module, data: TrainingData) -> None:
        """Compute the multi-scale features here, or every loader process would on first use."""
        if "multiscale" in self.settings.features:
            for tile in data.list_empty_tiles():
                read_multiscale_features(tile)
        super().prepare_training(model, data)

    def sample(self, data: TrainingData, rng: np.random.Generator) -> tuple[VoxelBatch, Tensor]:
        settings = self.settings
        cylinders = self.sample_cylinders(data, rng)
        instance_count = round(settings.paste_instances * settings.batch)
        instances = data.sample_rare_instances(rng, instance_count, _INSTANCE_RADIUS_VOXELS * self.context.voxel)
        tiles, tile_labels = zip(*cylinders, *instances, strict=True)
        voxelized_batch = self.voxelize_tiles(tiles[: len(cylinders)], rng, tiles[len(cylinders) :])
        labels = [labels[voxelized.kept] for labels, voxelized in zip(tile_labels, voxelized_batch.tiles, strict=True)]
        if settings.branch_losses:
            labels += self._add_branch_samples(voxelized_batch, data, rng)
        return self.make_batch(voxelized_batch, rng), tensor(np.concatenate(labels), np.uint8)

    def sample_cylinders(self, data: TrainingData, rng: np.random.Generator) -> list[LabelledTile]:
        return [data.cylinder(rng, self.radius, self.settings.balance) for _ in range(self.settings.batch)]

    def voxelize_tiles(
        self, tiles: Sequence[Tile], rng: np.random.Generator | None, instances: Sequence[Tile] = ()
    ) -> VoxelizedBatch:
        """Assign points to the network's voxels. Augmented if `rng` is given."""
        if rng is None:
            return voxelize_for_prediction(tiles, self.voxel_size)
        return voxelize_for_training(
            tiles, self.voxel_size, len(self.settings.layout.down), self.settings, rng, instances
        )

    def make_batch(self, voxelized_batch: VoxelizedBatch, rng: np.random.Generator | None) -> VoxelBatch:
        """Return the network's input. Augmented if `rng` is given."""
        pixels = self.image_input.sample_pixels(voxelized_batch, rng)
        tiles = [voxelized.tile for voxelized in voxelized_batch.tiles]
        packed = self._point_inputs.pack_features(
            tiles, [voxelized.stretch for voxelized in voxelized_batch.tiles], rng
        )
        batch = replace(self._make_voxel_batch(voxelized_batch, packed), pixels=pixels)
        if points := voxelized_batch.independent_points:
            return replace(batch, independent_points=self._point_inputs.pack_features(points, [1.0] * len(points), rng))
        return batch

    def iterate_tiles(self, scene: PreparedScene) -> Iterator[tuple[Tile, np.ndarray]]:
        if self.settings.inference == "tiles":
            yield from scene.tiles(self.settings.tile_points, margin=self.radius)
            return
        first_rows, column_index = find_unique_cells(
            compute_columns(scene.arrays["grid_xyz"], self.settings.inference_step)
        )
        for centre in compute_group_means(scene.arrays["xyz"], column_index, len(first_rows)):
            tile = scene.cylinder(centre, self.radius)
            if len(tile):
                yield tile, np.ones(len(tile), bool)

    def make_predictor(self, model: Any, scene: PreparedScene) -> Callable[[Tile], np.ndarray]:
        """The cache belongs to a copy of the method, so it is freed with the predictor and never outlives `model`."""
        method = copy.copy(self)
        method._scene_cache = {}
        return partial(method.predict, model)

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        """Return the mean over test-time augmentations, smoothed."""
        with set_prediction_precision(self.settings.prediction_precision, model):
            total = reduce(Tensor.add_, (run(model, batch) for batch in self._iterate_test_batches(model, tile))).cpu()
        mean = total / total.sum(dim=1, keepdim=True)
        if not self.settings.smoothing:
            return mean.numpy()
        is_bright = np.zeros(len(tile), bool)
        if {"multiscale", "intensity"} <= set(self.settings.features):
            is_bright = find_bright_points(compute_intensity_features(tile, self.context.intensity))
        return smooth_probabilities(
            (mean + 1e-9).log(), tile["grid_xyz"], self.smoothing_cell_metres, is_bright
        ).numpy()

    def _iterate_test_batches(self, model: nn.Module, tile: Tile) -> Iterator[VoxelBatch]:
        """Yield one batch per rotation. Point features and the point MLP's logits are invariant, so they are shared."""
        rotation_count = self.settings.turns
        voxelized_batches = [
            voxelize_for_prediction([tile], self.voxel_size, index, rotation_count) for index in range(rotation_count)
        ]
        cache = {} if self._scene_cache is None else self._scene_cache
        image_features = self.image_input.lift_tile(model, tile, voxelized_batches, cache)
        packed = move_to_model(self._point_inputs.pack_features([tile], [1.0], None), model)
        head = find_module(model, PointHead)
        point_logits = None if head is None or head.alone is None else head.classify_points(packed.unpack_features())
        for voxelized_batch, lifted in zip(voxelized_batches, image_features, strict=True):
            yield replace(self._make_voxel_batch(voxelized_batch, packed), point_logits=point_logits, lifted=lifted)

    def _add_branch_samples(
        self, voxelized_batch: VoxelizedBatch, data: TrainingData, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Add class-balanced samples for the image branch and the point MLP, and return their labels.

        Few cylinders contain a rare class, and fewer show it in an image crop.
        """
        settings = self.settings
        patch_radius = _PATCH_RADIUS_VOXELS * self.context.voxel
        point_count = settings.batch * POINTS_PER_SAMPLE // _POINT_SAMPLE_SCENES
        all_labels = []
        for _ in range(settings.batch if self.needs_images and data.counts("seen").any() else 0):
            tile, labels = data.sample_seen_patch(rng, patch_radius, POINTS_PER_SAMPLE, settings.balance)
            voxelized_batch.add_patch(tile)
            all_labels.append(labels)
        for _ in range(_POINT_SAMPLE_SCENES):
            tile, labels = data.sample_independent_points(rng, point_count, settings.balance)
            voxelized_batch.independent_points.append(tile)
            all_labels.append(labels)
        return all_labels

    @property
    def _point_inputs(self) -> PointInputs:
        settings = self.settings
        context = self.context
        return PointInputs(
            settings.features, context.voxel, context.intensity, settings.colour_dropout, settings.feature_noise
        )

    def _make_voxel_batch(self, voxelized_batch: VoxelizedBatch, packed: PackedFeatures) -> VoxelBatch:
        layout = self.settings.layout
        depth = len(layout.down)
        all_cells = concatenate_samples(voxelized_batch.cells, depth)
        sample_index = np.repeat(np.arange(len(voxelized_batch.cells)), [len(cells) for cells in voxelized_batch.cells])
        xyz = np.concatenate(
            [(cells - cells.mean(axis=0).round()) * self.voxel_size for cells in voxelized_batch.cells]
        )
        return VoxelBatch(
            packed=packed,
            grid=make_grid(all_cells, depth, self.settings.engine),
            voxel=tensor(np.concatenate([voxelized.voxel for voxelized in voxelized_batch.tiles]), np.int64),
            voxels=len(all_cells),
            xyz=tensor(xyz),
            sample=tensor(sample_index, np.int64),
            serialised=serialise_levels(all_cells, sample_index, depth, layout.attending) if layout.attending else None,
        )
