"""geometry-mlp, dino-probe and probe-fusion, beyond the contract of all methods."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from pixpoint.errors import InputError
from pixpoint.geometry.hash_sampling import HashSampler, hash_cells
from pixpoint.methods.quick import base
from pixpoint.methods.quick.batches import ClassBalancedSampler
from pixpoint.methods.quick.self_training import choose_iteration_count, estimate_log_frequencies
from pixpoint.methods.smoothing import smooth_probabilities
from pixpoint.models.image.bilinear import sample_map
from pixpoint.models.probes import ProbeFeatures, Probes
from pixpoint.preparation.config import PreparationConfig
from pixpoint.preparation.scenes import prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.checkpoints import TrainedModel, compute_data_profile, make_context, make_method
from pixpoint.runners.inference.prediction import predict_scene
from pixpoint.runners.training.loop import Trainer
from pixpoint.sampling import multiscale
from pixpoint.sampling.ground_features import compute_ground_features
from pixpoint.sampling.point_samples import TrainingPoints
from pixpoint.sampling.probe_features import lift_probe_features
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, Scene
from pixpoint.store.features import FeatureMaps, take_feature_costs
from tests.datasets.synthetic_datasets import write_file
from tests.support import SyntheticSite

CLASSES = ClassSet.of({"ground": [0, 1, 2], "plant": [3, 4], "built": [5, 6, 7, 8, 9, 10], "absent": [99]})
PREPARATION_CONFIG = PreparationConfig(CLASSES, CLASSES, 0.05, 30, 10, world_grid=True)
SMALL_SETTINGS = {"steps": 60, "batch": 2, "hidden_width": 32}
SMALL_DINO_SETTINGS = SMALL_SETTINGS | {"dino_weights": "random", "dino_depth": 1, "dino_side": 70}


class Street:
    def __init__(self, directory):
        self.directory, self.count = directory, 0
        site = SyntheticSite(5, views=3, length=40, spacing=0.4, noise=0.02)
        self.views = [
            replace(view, image=write_file(directory / view.name, site.render_image_and_mask(view)[0]))
            for view in site.views
        ]
        intensity = site.rng.uniform(0, 60_000, len(site.xyz)).astype(np.float32)
        self.cloud = Cloud(site.xyz, CLASSES.to_index(site.labels, ""), intensity=intensity)
        self.scene = self.prepare()

    def prepare(self, **changes):
        self.count += 1
        cloud = replace(self.cloud, **changes)
        return prepare_scene(
            Scene("s", "train", tuple(self.views), lambda: cloud), PREPARATION_CONFIG, self.directory / str(self.count)
        )

    def prepare_with_labels(self, rows):
        labels = np.full_like(self.cloud.labels, NO_LABEL)
        labels[rows] = self.cloud.labels[rows]
        return self.prepare(labels=labels)


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    return Street(tmp_path_factory.mktemp("quick"))


def fit_method(name, scene, **changes):
    settings = (SMALL_SETTINGS if name == "geometry-mlp" else SMALL_DINO_SETTINGS) | changes
    method = make_method(name, settings, make_context([scene], PREPARATION_CONFIG))
    trainer = Trainer(method, TrainingData([scene], CLASSES), 0, torch.device("cpu"), {})
    list(trainer.steps())
    return TrainedModel(method, trainer.model.eval(), compute_data_profile([scene]))


def make_scene_tile(scene):
    return Tile(scene, np.arange(len(scene)))


def predict_raw_labels(trained_model, scene):
    return scene.to_raw(predict_scene(trained_model, scene)[0], NO_LABEL)


def read_raw_inputs(scene):
    tile = make_scene_tile(scene)
    inputs = np.hstack(
        [multiscale.read_multiscale_features(tile), multiscale.compute_intensity_features(tile, (3e4, 2e4))]
    )
    return inputs[scene.arrays["voxel_of_raw"]]


def test_features_are_the_same_in_tiles_and_beside_another_split(street, monkeypatch):
    expected = read_raw_inputs(street.scene)
    monkeypatch.setattr(multiscale, "MAX_TILE_POINTS", len(street.scene) // 3)
    member = street.cloud.xyz[:, 0] < np.quantile(street.cloud.xyz[:, 0], 0.6)
    actual = read_raw_inputs(street.prepare(member=member))
    assert (np.abs(actual - expected)[member] < 1e-3).mean() > 0.9995


def test_intensity_features_do_not_depend_on_its_unit(street):
    small = street.prepare(intensity=street.cloud.intensity / 65_535)
    actual = multiscale.compute_intensity_features(make_scene_tile(small), (3e4 / 65_535, 2e4 / 65_535))
    np.testing.assert_allclose(
        actual, multiscale.compute_intensity_features(make_scene_tile(street.scene), (3e4, 2e4)), atol=5e-3
    )


@pytest.mark.parametrize("label_step", [1, 4])
def test_label_fraction_does_not_switch_self_training(label_step, street):
    scene = street.prepare_with_labels(slice(None, None, label_step))
    for fraction in (1, 0.2):
        method = fit_method("geometry-mlp", scene, steps=2, label_fraction=fraction).method
        assert len(method._sampler._geometry) == (1 if label_step == 1 else 2)  # the second source is pseudo-labels


@pytest.mark.parametrize("name", ["geometry-mlp", "probe-fusion"])
def test_tiled_prediction_equals_whole_scene_prediction(name, street, monkeypatch):
    trained_model = fit_method(name, street.scene)
    expected = predict_raw_labels(trained_model, street.scene)
    monkeypatch.setattr(base.QuickMethod, "max_tile_points", 1000)
    assert len(list(trained_model.method.iterate_tiles(street.scene))) > 3
    assert (predict_raw_labels(trained_model, street.scene) == expected).all()
    assert (expected == street.cloud.labels).mean() > 0.9 and 3 not in expected


def test_self_training_moves_toward_the_true_class_frequencies(street):
    """Only a noisy intensity separates the two classes. The Bayes classifier has an accuracy of 77% with a uniform
    prior, and of 91% with the true class frequencies."""
    rng = np.random.default_rng(0)
    truth = (rng.random(len(street.cloud)) < 0.1).astype(np.uint8)
    labels = np.full_like(truth, NO_LABEL)
    for label in (0, 1):
        labels[rng.choice(np.flatnonzero(truth == label), 300, replace=False)] = label
    scene = street.prepare(labels=labels, intensity=(10 + 1.5 * truth + rng.normal(size=len(truth))).astype(np.float32))
    plain, self_trained = (
        predict_raw_labels(fit_method("geometry-mlp", scene, self_training=enabled, pools=[]), scene)
        for enabled in (False, True)
    )
    assert (self_trained == truth).mean() > max(0.77, (plain == truth).mean()) + 0.03
    assert plain.mean() > self_trained.mean() > 0.02


def test_each_frequency_estimate_becomes_the_next_prior():
    """Nine points have a likelihood ratio of 3:1 for class 0, and one of 1:3. By Bayes' rule, the frequency of class 0
    goes from 0.5 to 0.7, 0.8312, 0.9051 and 0.9457."""
    likelihoods = torch.tensor([[0.75, 0.25]] * 9 + [[0.25, 0.75]])
    actual = estimate_log_frequencies(lambda prior: (likelihoods.log() + prior).softmax(dim=1), 2, iteration_count=4)
    assert actual.exp().tolist() == pytest.approx([0.9457, 0.0543], abs=1e-3)


def test_frequencies_are_reestimated_only_for_scattered_labels(street):
    xyz = street.cloud.xyz
    patch = np.argsort(np.linalg.norm(xyz - xyz[0], axis=1))[:100]
    for rows, iteration_count in ((np.arange(0, len(xyz), 100), 4), (patch, 1)):
        points = TrainingPoints(TrainingData([street.prepare_with_labels(rows)], CLASSES), seen_only=False)
        assert (
            choose_iteration_count(points.sample_labelled(np.random.default_rng(0), 1000).weight_by_cell(32))
            == iteration_count
        )


@torch.no_grad()
def test_a_class_unseen_by_cameras_uses_the_geometry_probe():
    probes = Probes(1, 1, 0, 4, 3)
    for last_layer, bias in ((probes.geometry[-1], [0, 3, 1]), (probes.picture, [9, -9, 0])):
        last_layer.weight.zero_()
        last_layer.bias.copy_(torch.tensor(bias))
    inputs = ProbeFeatures(torch.zeros(2, 1), torch.zeros(1, 1), torch.tensor([True, False]))
    assert probes.compute_log_probabilities(inputs).argmax(dim=1).tolist() == [0, 1]
    probes.restrict_classes(np.array([0, 1, 2]), np.array([0, 2]))
    assert probes.compute_log_probabilities(inputs).argmax(dim=1).tolist() == [1, 1]
    probes.restrict_classes(np.array([0, 2]), np.array([0, 2]))
    assert probes.compute_log_probabilities(inputs).argmax(dim=1).tolist() == [0, 2]


def test_missing_labels_and_intensity_are_rejected(street):
    unseen = street.prepare_with_labels(street.scene.to_raw(street.scene.view_counts, 0) == 0)
    with pytest.raises(InputError, match="no labelled point that a camera sees"):
        fit_method("dino-probe", unseen)
    with pytest.raises(InputError, match="intensity, but this cloud has none"):
        predict_scene(fit_method("geometry-mlp", street.scene, steps=1), street.prepare(intensity=None))


@torch.no_grad()
def test_pixel_probabilities_equal_those_of_the_projected_points(street):
    with torch.enable_grad():
        trained_model = fit_method("dino-probe", street.scene, views=1, pools=[], dino_side=98)
    tile = make_scene_tile(street.scene)
    pairs = tile.pairs(1)
    view_pairs = pairs.subset(pairs["view"] == 0)
    pixels = trained_model.method.segment_image(trained_model.model, street.scene, 0)
    at_points = sample_map(pixels.permute(1, 2, 0), torch.from_numpy(view_pairs["position"]).float()).numpy()
    lifted = base.QuickMethod.predict(trained_model.method, trained_model.model, tile.subset(view_pairs.point))
    assert pixels.shape == (4, 72, 96) and len(view_pairs) > 100
    assert np.abs(at_points - lifted).mean() < 0.01


def test_lifting_is_the_mean_of_bilinear_lookups_by_inverse_distance(street):
    maps = np.random.default_rng(0).normal(size=(3, 5, 7, 1)).astype(np.float16)
    tile = make_scene_tile(street.scene)
    pairs = tile.pairs(2)
    column, row = (pairs["position"] * (7, 5) - 0.5).T
    values = map_coordinates(maps[..., 0].astype(float), [pairs["view"], row, column], order=1, mode="nearest")
    centres = np.array([view.centre for view in street.views]) - tile.origin
    weights = 1 / (np.linalg.norm(tile["xyz"][pairs.point] - centres[pairs["view"]], axis=1) + 0.3)
    sums, totals = (np.bincount(pairs.point, terms, len(tile)) for terms in (values * weights, weights))
    lifted = lift_probe_features(tile, lambda _, view: maps[view], 1, 96, 2)
    np.testing.assert_allclose(lifted[:, 0], sums / np.maximum(totals, 1e-9), atol=5e-3)


def test_smoothing_equals_brute_force():
    rng = np.random.default_rng(0)
    xyz, groups, probabilities = rng.uniform(-2, 2, (300, 3)), rng.random(300) < 0.3, rng.dirichlet(np.ones(4), 300)
    total = np.zeros_like(probabilities)
    for side in (1.0, 2.5):
        for shift in (0, 0.5):
            cells = np.column_stack([np.floor(xyz / side + shift), groups])
            is_same_cell = (cells[:, None] == cells).all(axis=2)
            total += is_same_cell @ probabilities / is_same_cell.sum(axis=1, keepdims=True)
    expected = total * probabilities**0.2
    actual = smooth_probabilities(torch.from_numpy(probabilities).log().float(), xyz, (1.0, 2.5), groups)
    np.testing.assert_allclose(actual, expected / expected.sum(axis=1, keepdims=True), atol=1e-5)


def test_examples_represent_all_labelled_points_and_keep_their_weight_with_neighbours(street):
    rng = np.random.default_rng(0)
    sample = TrainingPoints(TrainingData([street.scene], CLASSES), seen_only=False).sample_labelled(rng, 3000)
    assert len(sample) < 3200
    assert np.bincount(sample.labels, sample.weights) == pytest.approx(
        street.scene.summary["voxel_counts"][:3], rel=0.1
    )

    scene = street.prepare_with_labels(slice(None, None, 97))
    points = TrainingPoints(TrainingData([scene], CLASSES), seen_only=False)
    labelled = points.sample_labelled(rng, 3000)
    expanded = points.add_neighbours(labelled, rng, 12, 10_000)
    xyz = make_scene_tile(scene)["xyz"]
    distances = np.linalg.norm(xyz[:, None] - xyz[labelled.row], axis=2)
    assert sorted(expanded.row) == np.flatnonzero(distances.min(axis=1) < 0.6).tolist()
    assert (expanded.labels == labelled.labels[distances[expanded.row].argmin(axis=1)]).all()
    assert np.bincount(expanded.labels, expanded.weights) == pytest.approx(np.bincount(labelled.labels))


def test_labels_do_not_spread_across_heights_above_the_ground(tmp_path):
    x, y = np.mgrid[0:10:0.1, 0:10:0.1].reshape(2, -1) + 0.05
    is_plant = (np.abs(x - 5) < 0.2) & (np.abs(y - 5) < 0.2)
    labels = np.full(len(x), NO_LABEL, np.uint8)
    labels[is_plant.argmax()] = 1
    returns = np.column_stack([np.ones(len(x)), 1 + is_plant]).astype(np.uint8)
    cloud = Cloud(np.column_stack([x, y, 0.2 * is_plant]), labels, returns=returns)
    scene = prepare_scene(
        Scene("", "train", (), lambda: cloud), PreparationConfig(CLASSES, CLASSES, 0.1, 1, 1), tmp_path
    )
    points, rng = TrainingPoints(TrainingData([scene], CLASSES), seen_only=False), np.random.default_rng(0)
    tile = make_scene_tile(scene)
    is_plant = is_plant[tile["raw_index"]]
    assert not is_plant[points.add_neighbours(points.sample_labelled(rng, 10), rng, 4, 100).row].all()
    rows = points.add_neighbours(points.sample_labelled(rng, 10), rng, 4, 100, height_scale=8).row
    assert len(rows) > 10 and is_plant[rows].all()
    assert compute_ground_features(tile)[:, -2:] == pytest.approx(np.outer(is_plant, (0, 3)))


@pytest.mark.parametrize(("balance", "expected_fraction"), [(0, 1 / 101), (0.5, 1 / 11), (1, 1 / 2)])
def test_classes_are_sampled_by_a_power_of_their_weight(balance, expected_fraction):
    rng = np.random.default_rng(0)
    sampler = ClassBalancedSampler(
        np.array([0, 1, 0]), np.array([60.0, 1, 40]), hash_cells(np.eye(3, dtype=np.int64)), balance, 20
    )
    rows = np.concatenate([sampler.sample_rows(rng)[0] for _ in range(5000)])
    assert len(rows) == pytest.approx(100_000, rel=0.01)
    assert np.mean(rows == 1) == pytest.approx(expected_fraction, rel=0.1)


def test_hash_sampling_is_independent_of_other_points():
    keys = hash_cells(np.argwhere(np.ones((20, 20, 10))).copy())
    rng = np.random.default_rng(0)
    is_selected = np.array([HashSampler(rng).select_keys(keys, 0.1) for _ in range(2000)])
    assert is_selected.mean() == pytest.approx(0.1, rel=0.01)
    assert is_selected.sum(axis=0).std() == pytest.approx(np.sqrt(2000 * 0.09), rel=0.1)
    assert (is_selected[:, 1:] & is_selected[:, :-1]).mean() == pytest.approx(0.01, rel=0.05)

    def sample_keys(candidate_keys):
        rows, _ = ClassBalancedSampler(
            np.zeros(len(candidate_keys), int), np.ones(len(candidate_keys)), candidate_keys, 0.5, 400
        ).sample_rows(np.random.default_rng(1))
        return set(candidate_keys[rows].tolist())

    assert len(sample_keys(keys) ^ sample_keys(rng.permutation(keys)[5:])) <= 2


def test_an_image_is_encoded_once_and_its_cost_is_recorded_for_every_use(street):
    calls = []

    def encode():
        calls.append(1)
        return np.full((1, 1, 1), len(calls))

    view = street.views[0]
    take_feature_costs()
    FeatureMaps("weights", 14, "pixpoint.scene").store(view, encode)
    first = take_feature_costs()
    maps = FeatureMaps("weights", 14, "pixpoint.scene")
    assert maps.recall(replace(view, name="renamed"), encode) == 1
    second = take_feature_costs()
    assert first.used == second.used and first.computing > sum(first.used.values()) > second.computing == 0
    assert maps.recall(replace(view, embedded=0), encode) == 2
    assert FeatureMaps("weights", 28, "pixpoint.scene").recall(view, encode) == 3
