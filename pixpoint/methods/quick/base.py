"""The class that runs the quick methods: they train on single points, and smooth their predictions."""

import copy
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pixpoint.errors import InputError
from pixpoint.geometry.multiscale import INTENSITY_WIDTH, WIDTH
from pixpoint.methods.base import TrainedMethod, move_to_model
from pixpoint.methods.quick.batches import Examples, ProbeBatchSampler
from pixpoint.methods.quick.self_training import (
    PSEUDO_LABEL_COUNT,
    choose_iteration_count,
    estimate_log_frequencies,
    make_pseudo_examples,
    train_teacher,
)
from pixpoint.methods.settings.quick import QuickSettings
from pixpoint.methods.smoothing import smooth_probabilities
from pixpoint.models.probes import ProbeBatch, ProbeFeatures, ProbeNetwork, Probes
from pixpoint.paging import iterate_chunks
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.sampling.ground_features import GROUND_WIDTH, compute_ground_features, compute_height_layers
from pixpoint.sampling.multiscale import (
    compute_intensity_features,
    find_bright_points,
    read_multiscale_features,
)
from pixpoint.sampling.point_samples import PointSample, TrainingPoints
from pixpoint.sampling.training import TrainingData

_MAX_EXAMPLES = 200_000
_MAX_NEIGHBOUR_EXAMPLES = 20_000
NEIGHBOUR_VOXELS = 4  # a label is propagated to points within this radius
_VOXELS_PER_HEIGHT_OCTAVE = 8  # in that distance, so that a label on a low plant does not spread to the ground
_WEIGHTING_CELL_VOXELS = 32
_SELF_TRAINING_FRACTION = 0.5  # self-training applies below this labelled fraction
_CHUNK_POINTS = 1 << 14
_TEACHER_PRIOR_EXPONENT = 1.0  # of the estimated class frequencies
_STUDENT_PRIOR_EXPONENT = 0.5


class QuickMethod[Q: QuickSettings](TrainedMethod[Q]):
    """A subclass selects its probes: the geometry MLP by `reads_geometry`, and the image probe by `needs_images`."""

    reads_geometry: ClassVar[bool] = True
    max_tile_points = 1_000_000

    @property
    def smoothing_cell_voxels(self) -> tuple[int, ...]:
        return self.settings.pools

    def build(self) -> ProbeNetwork:
        images = self.image_input
        ground_width = GROUND_WIDTH if self.settings.ground_features else 0
        geometry_width = WIDTH + INTENSITY_WIDTH + ground_width if self.reads_geometry else 0
        channels, colour_width = (images.channels, images.colour_width) if self.needs_images else (0, 0)
        probes = Probes(geometry_width, channels, colour_width, self.settings.hidden_width, self.context.classes)
        return ProbeNetwork(probes, images.build_encoder() if self.needs_images else None)

    def list_components(self, model: ProbeNetwork) -> list[str]:
        return self.image_input.list_components(model)

    def prepare_training(self, model: ProbeNetwork, data: TrainingData) -> None:
        """Sample the examples and read their features, once for all steps."""
        super().prepare_training(model, data)
        settings = self.settings
        rng = np.random.default_rng(torch.initial_seed())
        points = TrainingPoints(data, seen_only=not self.reads_geometry)
        if not points.labelled_fraction:
            condition = "" if self.reads_geometry else " that a camera sees"
            raise InputError(f"The training scenes have no labelled point{condition}.")
        sample = points.sample_labelled(rng, _MAX_EXAMPLES)
        self_training = settings.self_training and points.unrestricted_labelled_fraction < _SELF_TRAINING_FRACTION
        if self_training:
            sample = sample.weight_by_cell(_WEIGHTING_CELL_VOXELS)
            iteration_count = choose_iteration_count(sample)
            # Multi-return lidar has ground points right under low plants. In street scans the scale costs about 1 mIoU.
            has_returns = any("returns" in scene.arrays for scene, _ in data.list_point_labels())
            height_scale = _VOXELS_PER_HEIGHT_OCTAVE if settings.ground_features and has_returns else 0
            sample = points.add_neighbours(sample, rng, NEIGHBOUR_VOXELS, _MAX_NEIGHBOUR_EXAMPLES, height_scale)
        labelled = Examples(self._read_sample(model, points, sample), sample.labels, sample.weights, sample.keys)
        probes = copy.deepcopy(model.probes).cpu()
        if not settings.init_weights:
            probes.fit_standardization(labelled.features.image)
        probes.restrict_classes(labelled.labels, labelled.labels[labelled.is_seen])
        sources = [labelled]
        if self_training:
            sources.append(self._make_pseudo_labels(model, probes, labelled, points, iteration_count, rng))
        model.probes.load_state_dict(probes.state_dict())
        self._sampler = ProbeBatchSampler(sources, probes, settings, rng)

    def sample(self, data: TrainingData, rng: np.random.Generator) -> tuple[ProbeBatch, Tensor]:
        return self._sampler.sample_batch(rng)

    def make_predictor(self, model: ProbeNetwork, scene: PreparedScene) -> Callable[[Tile], np.ndarray]:
        """`predict` smooths by itself, since the calibration temperature applies afterwards."""
        return partial(self.predict, model)

    def predict(self, model: ProbeNetwork, tile: Tile) -> np.ndarray:
        log_probabilities = torch.empty(len(tile), self.context.classes)
        is_bright = np.empty(len(tile), bool)
        for chunk in iterate_chunks(len(tile), _CHUNK_POINTS):
            features = self._read_tile(model, tile.subset(np.arange(chunk.start, chunk.stop)))
            log_probabilities[chunk] = model.probes.compute_log_probabilities(move_to_model(features, model)).cpu()
            is_bright[chunk] = self._find_bright_points(features)
        groups = self._group_points([tile], is_bright)
        probabilities = smooth_probabilities(log_probabilities, tile["grid_xyz"], self.smoothing_cell_metres, groups)
        return probabilities.log_().div_(float(model.probes.temperature)).softmax(dim=1).numpy()

    def _read_tile(self, model: ProbeNetwork, tile: Tile) -> ProbeFeatures:
        geometry = self._read_geometry(tile) if self.reads_geometry else torch.empty(len(tile), 0)
        if not self.needs_images:
            return ProbeFeatures(geometry, torch.empty(0, 0), torch.zeros(len(tile), dtype=torch.bool))
        is_seen = tile.view_counts > 0
        return ProbeFeatures(
            geometry, self.image_input.lift_features(model, tile.subset(is_seen)), torch.tensor(is_seen)
        )

    def _read_geometry(self, tile: Tile) -> Tensor:
        if self.context.intensity is not None and not tile.has("intensity"):
            raise InputError(
                "The model reads each point's intensity, but this cloud has none. Export the cloud with it, or train "
                "on clouds without it."
            )
        columns = [read_multiscale_features(tile), compute_intensity_features(tile, self.context.intensity)]
        if self.settings.ground_features:
            columns.append(compute_ground_features(tile))
        return torch.from_numpy(np.hstack(columns))

    def _read_sample(self, model: ProbeNetwork, points: TrainingPoints, sample: PointSample) -> ProbeFeatures:
        tile_features = [self._read_tile(model, tile) for tile in points.split_into_tiles(sample)]
        return ProbeFeatures(*map(torch.cat, zip(*tile_features, strict=True)))

    def _find_bright_points(self, features: ProbeFeatures) -> np.ndarray:
        if not self.reads_geometry:
            return np.zeros(len(features.is_seen), bool)
        return find_bright_points(features.geometry[:, WIDTH:].numpy())

    def _group_points(self, tiles: list[Tile], is_bright: np.ndarray) -> np.ndarray:
        """Return smoothing groups, which keep road markings apart from the road, and the ground from what is on it."""
        if not self.settings.ground_features:
            return is_bright
        return is_bright + 2 * np.concatenate([compute_height_layers(tile) for tile in tiles])

    def _make_pseudo_labels(
        self,
        model: ProbeNetwork,
        probes: Probes,
        labelled: Examples,
        points: TrainingPoints,
        iteration_count: int,
        rng: np.random.Generator,
    ) -> Examples:
        """Label a uniform sample with a teacher model. Also add its class frequencies to `probes.log_prior`."""
        teacher = train_teacher(probes, labelled, self.settings, rng)
        sample = points.sample_uniformly(rng, PSEUDO_LABEL_COUNT)
        features = self._read_sample(model, points, sample)
        with torch.no_grad():
            log_probabilities = teacher.compute_log_probabilities(features)
        groups = self._group_points(points.split_into_tiles(sample), self._find_bright_points(features))

        def predict_with_prior(log_prior: Tensor) -> Tensor:
            log_posterior = (log_probabilities + log_prior).log_softmax(dim=1)
            return smooth_probabilities(log_posterior, sample.xyz, self.smoothing_cell_voxels, groups)

        log_frequencies = estimate_log_frequencies(predict_with_prior, self.context.classes, iteration_count)
        probes.log_prior += _STUDENT_PRIOR_EXPONENT * log_frequencies
        return make_pseudo_examples(
            features, predict_with_prior(_TEACHER_PRIOR_EXPONENT * log_frequencies), sample.keys
        )
