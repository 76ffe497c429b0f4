"""One contract for every method. Every registered method is tested."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pixpoint.formats.images import get_pixel_values, read_image
from pixpoint.methods import METHODS, ensemble
from pixpoint.methods.base import Context, ImageModel, TrainedMethod
from pixpoint.methods.settings.post_hoc import EnsembleSettings
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.checkpoints import (
    TrainedModel,
    compute_data_profile,
    load_trained_model,
    make_context,
    make_method,
    save_trained_model,
)
from pixpoint.runners.inference.prediction import predict_scene, store_probabilities
from pixpoint.runners.training.loaders import load_batches
from pixpoint.runners.training.loop import Trainer
from pixpoint.sampling.camera_augmentation import perturb_projections
from pixpoint.sampling.crop_selection import iterate_windows
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, Scene
from pixpoint.store.arrays import write_arrays
from pixpoint.store.ground_truth import GroundTruth
from tests.datasets.synthetic_datasets import write_file
from tests.methods.batches import make_batch
from tests.support import SyntheticSite

CPU = torch.device("cpu")
CLASSES = ClassSet.of({"ground": [0, 1, 2], "plant": [3, 4], "built": [5, 6, 7, 8, 9, 10]})
PREPARATION_CONFIG = PreparationConfig(CLASSES, CLASSES, 0.3, 30, 10)
SMALL_SETTINGS = {
    "steps": 100,
    "rate": 0.01,
    "encoder": "resnet10t",
    "encoder_widths": [16] * 4,
    "weights": "random",
    "decoder_width": 16,
    "atrous_rates": [1, 2, 3],
    "crop": [67, 51],
    "zoom": [1, 1],
    "down_widths": [16, 16],
    "down_blocks": [1, 1],
    "up_widths": [16, 16],
    "level_widths": [4] * 5,
    "fused_stem": 16,
    "dino_weights": "random",
    "dino_depth": 1,
    "dino_side": 140,
    "pools": [2, 6],
    "radius": 4,
    "pixel_budget": 4000,
}
TRAINED = [name for name in METHODS.built_in if issubclass(METHODS.load(name), TrainedMethod)]


class TinySite:
    """Prepared scenes with 67 x 51 images, a size that no stride divides. The stored observations are correct in
    views 0 and 1, and wrong with low confidence in the others."""

    def __init__(self, directory):
        self.directory, self.site = directory, SyntheticSite(2, size=(67, 51), views=4, spacing=0.3)
        site, self.views = self.site, []
        for index, view in enumerate(site.views):
            image, mask = site.render_image_and_mask(view)
            self.views.append(
                replace(
                    view,
                    image=write_file(directory / view.name, image),
                    mask=write_file(directory / f"m{view.name}", mask),
                )
            )
            ids = np.minimum(CLASSES.to_index(mask, ""), 2)
            np.save(write_file(directory / f"softmax/{index:03d}.npy", b""), np.eye(3)[ids].transpose(2, 0, 1))
        cloud = Cloud(
            site.xyz, CLASSES.to_index(site.labels, ""), rgb=site.rng.integers(0, 255, site.xyz.shape, np.uint8)
        )
        self.cloud = cloud
        self.train, self.val = self.prepare("train", cloud, self.views), self.prepare("val", cloud, self.views)

    def prepare(self, name, cloud, views):
        directory = self.directory / name
        source = Scene(name, "train" if name.startswith("train") else "val", tuple(views), lambda: cloud)
        scene = prepare_scene(source, PREPARATION_CONFIG, directory)
        per_pair, per_point = directory / "given.h5", directory / "3d.h5"
        members = per_point, per_point, per_pair  # of hybrid-fusion
        scene = replace(scene, observations=per_pair, point_observations=per_point, member_observations=members)
        pairs = Tile(scene, np.arange(len(scene))).pairs()
        labels = np.minimum(cloud.labels[scene.arrays["raw_index"]][pairs.point], 2)
        is_correct_view = (pairs["view"] < 2)[:, None]
        write_arrays(
            scene.observations,
            {
                "probabilities": np.where(
                    is_correct_view, np.eye(3)[labels] * 0.97 + 0.01, np.eye(3)[(labels + 1) % 3] * 0.4 + 0.2
                )
            },
        )
        truth = np.minimum(cloud.labels[scene.arrays["raw_index"]], 2)
        write_arrays(scene.point_observations, {"probabilities": np.eye(3)[np.minimum(truth, 1)] * 0.1 + 0.3})
        return scene

    def make_method(self, name, **changes):
        fields = METHODS.load(name).settings_type.model_fields
        values = SMALL_SETTINGS | {"probabilities": str(self.directory / "softmax")} | changes
        return make_method(
            name,
            {key: value for key, value in values.items() if key in fields},
            make_context([self.train], PREPARATION_CONFIG),
        )

    def make_trainer(self, name, scenes=None, **changes):
        return Trainer(self.make_method(name, **changes), TrainingData(scenes or [self.train], CLASSES), 0, CPU, {})

    def fit(self, name, scenes=None, **changes):
        model = None
        if issubclass(METHODS.load(name), TrainedMethod):
            trainer = self.make_trainer(name, scenes, **changes)
            trainer.fit(name, self.directory / "unused", self.directory / "curves")
            model = trainer.model
        (self.directory / "unused").unlink(missing_ok=True)
        return TrainedModel(self.make_method(name, **changes), model, compute_data_profile([self.train]))

    def predict(self, trained_model, scene):
        if isinstance(trained_model.method, ImageModel):
            store_probabilities(trained_model, scene, scene.directory, 0)
            scene = replace(scene, observations=scene.directory / "0.h5")
        return predict_scene(trained_model, scene)


@pytest.fixture(scope="module")
def tiny_site(tmp_path_factory):
    return TinySite(tmp_path_factory.mktemp("contract"))


@pytest.fixture(scope="module")
def degenerate_scenes(tiny_site):
    """A scene without images, and one of a single voxel."""
    row = np.flatnonzero(tiny_site.site.compute_true_visibility(tiny_site.views[0]))[:1]
    single = Cloud(tiny_site.cloud.xyz[row], tiny_site.cloud.labels[row], rgb=tiny_site.cloud.rgb[row])
    inputs = {"blind": (tiny_site.cloud, []), "single": (single, tiny_site.views[:1])}
    return {
        f"{split} {name}": tiny_site.prepare(f"{split} {name}", *arguments)
        for name, arguments in inputs.items()
        for split in ("train", "val")
    }


@pytest.mark.parametrize("name", METHODS.built_in)
def test_overfits_reloads_and_accepts_a_scene_without_images(name, tiny_site, degenerate_scenes, tmp_path):
    trained_model = tiny_site.fit(name)
    labels, confidence = tiny_site.predict(trained_model, tiny_site.val)
    truth, pairs = (
        GroundTruth.read(tiny_site.val.labels).labels[tiny_site.val.arrays["raw_index"]],
        Tile(tiny_site.val, np.arange(len(tiny_site.val))).pairs(),
    )
    is_scored = tiny_site.val.view_counts > 0
    if trained_model.method.reads_observations:  # needs one correct view if trained, otherwise a majority
        correct_view_counts = np.bincount(pairs.point[pairs["view"] < 2], minlength=len(truth))
        is_scored = correct_view_counts > (0 if name in TRAINED else tiny_site.val.view_counts / 2)
    assert np.mean([(labels == label)[is_scored & (truth == label)].mean() for label in range(3)]) > 0.8

    save_trained_model(tmp_path, name, trained_model, {})
    reloaded = tiny_site.predict(load_trained_model(tmp_path, CPU), tiny_site.val)
    assert (reloaded[0] == labels).all() and (reloaded[1] == confidence).all()
    for scene in (degenerate_scenes["val blind"], degenerate_scenes["val single"]):
        labels, confidence = tiny_site.predict(trained_model, scene)
        assert len(labels) == len(scene) and labels.max() < 3 and np.isfinite(confidence).all()


@pytest.mark.parametrize("loss", ["ce", pytest.param("ohem", marks=pytest.mark.slow), "weighted-lovasz"])
@pytest.mark.parametrize("name", TRAINED)
def test_degenerate_batches_train_without_nan(name, loss, tiny_site, degenerate_scenes):
    method = tiny_site.make_method(name)
    scene_lists = [[degenerate_scenes["train single"]], [tiny_site.train]] + [[degenerate_scenes["train blind"]]] * (
        method.class_count_unit == "voxel" and not method.reads_observations and name != "distillation"
    )
    for scenes in scene_lists:
        trainer = tiny_site.make_trainer(name, scenes, steps=2, batch=1, loss=loss, crop=[31, 17])
        steps, method = trainer.steps(), trainer._batches.method
        next(steps)
        inputs, labels = method.sample(TrainingData(scenes, CLASSES), np.random.default_rng(0))
        unlabelled_loss = method.compute_losses(trainer.model, inputs, torch.full_like(labels, NO_LABEL))[
            "segmentation"
        ]
        unlabelled_loss.backward()
        next(steps)
        assert unlabelled_loss == 0 and np.isfinite(trainer.losses).all()
        assert all(value.isfinite().all() for value in trainer.model.state_dict().values())


@pytest.mark.parametrize("name", ["early-fusion", "late-feature-fusion", "late-fusion"])
@pytest.mark.parametrize("recompute", [False, True])
def test_gradients_reach_both_branches(name, recompute, tiny_site):
    method = tiny_site.make_method(name, batch=4, recompute=recompute)
    model = method.build()
    inputs, labels = method.sample(TrainingData([tiny_site.train], CLASSES), np.random.default_rng(0))
    torch.nn.functional.cross_entropy(model(inputs), labels.long()).backward()
    names_with_gradients = [
        name for name, parameter in model.named_parameters() if parameter.grad is not None and parameter.grad.any()
    ]
    assert any("encoder.model.conv1.0" in name for name in names_with_gradients) and any(
        "unet.stem.conv" in name for name in names_with_gradients
    )


def test_point_pixel_correspondences_survive_crops_and_flips(tiny_site):
    method = tiny_site.make_method("late-fusion", colour_jitter=0, crop=[40, 32], min_crop=16, pixel_budget=10**6)
    tile, images = (
        Tile(tiny_site.train, np.arange(len(tiny_site.train))),
        [read_image(view) for view in tiny_site.views],
    )
    pairs = tile.pairs()
    column, row = (pairs["position"] * (67, 51)).astype(int).T
    expected = {
        (p, *colour) for p, colour in zip(pairs.point, np.array(images)[pairs["view"], row, column], strict=True)
    }
    pixels = make_batch(method, [tile], np.random.default_rng(0)).pixels
    colours = torch.cat([c.images.pixels[c.crop, c.xy[:, 1].long(), c.xy[:, 0].long()] for c in pixels.crops])
    points = pixels.point_rows[pixels.point_index].tolist()
    actual = [(point, *colour) for point, colour in zip(points, colours.tolist(), strict=True)]
    assert len(actual) > 500 and np.mean([pair in expected for pair in actual]) > 0.999


def test_labels_and_correspondences_survive_mixing_and_pasting(tiny_site):
    labels = np.where(
        np.arange(len(tiny_site.cloud)) % 50 == 0, tiny_site.cloud.labels, np.minimum(tiny_site.cloud.labels, 1)
    )
    scene = tiny_site.prepare("train with a rare class", replace(tiny_site.cloud, labels=labels), tiny_site.views)
    data = TrainingData([scene], CLASSES)
    augmentations = {"mix": 0.5, "paste_instances": 1, "points_per_voxel": 1, "coarsen": 2}
    method = tiny_site.make_method("late-fusion", batch=6, colour_jitter=0, **augmentations)
    recorded = []
    make_inputs = method.make_batch
    method.make_batch = lambda voxelized, rng: recorded.extend(voxelized.tiles) or make_inputs(voxelized, rng)
    batch, batch_labels = method.sample(data, np.random.default_rng(0))
    rows = np.concatenate([voxelized.tile.rows for voxelized in recorded])
    assert (batch_labels.numpy() == scene.label_arrays["labels"][rows]).all()
    assert len(recorded) == 12 and (batch_labels[recorded[6].first_point :] == 2).all()

    pairs = Tile(scene, rows).pairs()
    column, row = (pairs["position"] * (67, 51)).astype(int).T
    images = np.array([read_image(view) for view in tiny_site.views])
    expected = {(point, *colour) for point, colour in zip(pairs.point, images[pairs["view"], row, column], strict=True)}
    crops = batch.pixels.crops
    colours = torch.cat([c.images.pixels[c.crop, c.xy[:, 1].long(), c.xy[:, 0].long()] for c in crops]).tolist()
    points = batch.pixels.point_rows[batch.pixels.point_index].tolist()
    actual = [(point, *colour) for point, colour in zip(points, colours, strict=True)]
    assert len(actual) > 100 and np.mean([pair in expected for pair in actual]) > 0.995


def test_every_position_is_in_one_window_at_its_own_pixel(tiny_site):
    rng = np.random.default_rng(0)
    image, position = rng.integers(0, 256, (90, 130, 3), np.uint8), rng.random((2000, 2))
    actual = np.zeros((2000, 3), int)
    for crop, inside, xy in iterate_windows(Tile(tiny_site.val, np.arange(0)), 0, image, position, 32):
        actual[inside] += crop.pixels[xy[:, 1].astype(int), xy[:, 0].astype(int)]
    assert (actual == get_pixel_values(image, position)).all()


@pytest.mark.parametrize("name", ["early-fusion", "late-feature-fusion", "late-fusion"])
@torch.no_grad()
def test_tiles_encode_each_image_once_and_equal_the_forward_pass(name, tiny_site):
    method = tiny_site.make_method(name, pixel_budget=10**6, min_crop=100, tile_points=100, coarsen=1.5)
    model, encoded, tile = method.build().eval(), [], Tile(tiny_site.val, np.arange(len(tiny_site.val)))
    encoder = next(module for key, module in model.named_modules() if key.endswith("encoder"))
    encoder.register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))
    predict = method.make_predictor(model, tiny_site.val)
    assert len([predict(subtile) for subtile, _ in method.iterate_tiles(tiny_site.val)]) > 1 and encoded == [1] * len(
        tiny_site.views
    )
    assert predict(tile) == pytest.approx(model(make_batch(method, [tile], None)).softmax(dim=1).numpy(), abs=1e-3)


def test_crops_respect_the_pixel_budget(tiny_site):
    method = tiny_site.make_method("early-fusion", crop=[32, 32], pixel_budget=2100)
    crops = make_batch(
        method, [Tile(tiny_site.train, np.arange(len(tiny_site.train)))], np.random.default_rng(0)
    ).pixels.crops
    assert sum(group.images.pixels[..., 0].numel() for group in crops) == 2048


def test_tiles_and_cylinders_agree_with_the_whole_scene(tiny_site):
    trained_model = tiny_site.fit("res16unet")
    expected = tiny_site.predict(trained_model, tiny_site.val)[0]
    for changes, agreement in (({"tile_points": 100}, 0.99), ({"inference": "cylinders", "inference_step": 3}, 0.95)):
        method = tiny_site.make_method("res16unet", **changes)
        assert len(list(method.iterate_tiles(tiny_site.val))) > 1
        assert (
            tiny_site.predict(replace(trained_model, method=method), tiny_site.val)[0] == expected
        ).mean() > agreement


def test_sliding_windows_rebuild_a_pixelwise_model_exactly(tiny_site):
    class Pixelwise(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images / 50).permute(0, 3, 1, 2)

    model = Pixelwise(3, 3).requires_grad_(False)
    torch.testing.assert_close(
        *(tiny_site.make_method("unet", window=side).segment_image(model, tiny_site.val, 0) for side in (32, 100))
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_resumed_training_equals_uninterrupted_training(optimizer, tiny_site, tmp_path):
    changes = {"steps": 6, "accumulate": 2, "optimizer": optimizer, "down_widths": [16, 32]}
    uninterrupted, first, second = (tiny_site.make_trainer("late-fusion", **changes) for _ in range(3))
    uninterrupted.fit("", tmp_path / "none", tmp_path)
    for _ in zip(range(3), first.steps(), strict=False):
        first._save(tmp_path / "resume")
    second.fit("", tmp_path / "resume", tmp_path)
    assert second.losses == uninterrupted.losses and second.seconds > first.seconds
    torch.testing.assert_close(second.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        # The square roots of (0.8 + 0.01) * 0.1, (0.15 + 0.01) * 0.4 and (0.05 + 0.01) * 0.5, over their sum.
        ({"averaging": "geometric"}, [0.4004, 0.3559, 0.2437]),
        ({}, [0.45, 0.275, 0.275]),  # as format 1 did
    ],
)
def test_the_ensemble_matches_precomputed_values(stored, expected, monkeypatch):
    class TwoPoints(dict):
        def __len__(self):
            return 2

    point_probabilities = np.array([[0.8, 0.15, 0.05]] * 2, np.float32)
    monkeypatch.setattr(ensemble, "average_nearest_views", lambda *_: np.array([[0.1, 0.4, 0.5], [0, 0, 0]]))
    method = make_method("ensemble", EnsembleSettings.complete_stored_values(stored), Context(3, 3, 0.1))
    actual = method.predict(None, TwoPoints(probabilities=point_probabilities.copy()))
    np.testing.assert_allclose(actual, [expected, point_probabilities[1]], atol=1e-4)


def test_2d_members_share_half_of_the_vote(monkeypatch):
    class TwoPoints(dict):
        def __len__(self):
            return 2

        def select_member(self, index):
            return {"probabilities": np.array([[[0.99, 0.01]] * 2, [[0.24, 0.76]] * 2, []][index], np.float32)}

    monkeypatch.setattr(ensemble, "average_nearest_views", lambda *_: np.array([[0.2, 0.8], [0, 0]], np.float32))
    actual = make_method("hybrid-fusion", {}, Context(2, 2, 0.1)).predict(None, TwoPoints())
    geometry = np.sqrt([1.0 * 0.25, 0.02 * 0.77])  # with the floor of 0.01
    expected = np.array([np.sqrt(geometry * [0.2, 0.8]), geometry])
    np.testing.assert_allclose(actual, expected / expected.sum(axis=1, keepdims=True), atol=1e-5)


def test_the_gate_falls_back_to_the_3d_model_and_beats_the_ensemble(tiny_site, degenerate_scenes):
    trained_model, imageless = tiny_site.fit("gated-fusion"), degenerate_scenes["val blind"]
    for method in (trained_model, tiny_site.fit("ensemble")):
        assert (
            tiny_site.predict(method, imageless)[0]
            == Tile(imageless, np.arange(len(imageless)))["probabilities"].argmax(1)
        ).all()
    truth = GroundTruth.read(tiny_site.val.labels).labels[tiny_site.val.arrays["raw_index"]]
    gated, baseline = (
        tiny_site.predict(method, tiny_site.val)[0] for method in (trained_model, tiny_site.fit("ensemble"))
    )
    assert (gated == truth).mean() > (baseline == truth).mean() + 0.03
    method, tile = trained_model.method, Tile(tiny_site.val, np.arange(len(tiny_site.val)))
    with torch.no_grad():
        expected = method.predict(trained_model.model, tile)
        for subtile, core in tiny_site.val.tiles(100, method.max_cell_metres):
            assert method.predict(trained_model.model, subtile)[core] == pytest.approx(
                expected[subtile.rows[core]], abs=1e-4
            )


@torch.no_grad()
def test_lifted_dino_features_equal_a_dense_lookup_and_the_encoder_stays_frozen(tiny_site):
    trainer = tiny_site.make_trainer("dino-fusion", steps=2, views=1)
    method, model, tile = trainer._batches.method, trainer.model, Tile(tiny_site.val, np.arange(len(tiny_site.val)))
    before = {name: value.clone() for name, value in model.dino.state_dict().items()}
    with torch.enable_grad():
        list(trainer.steps())
    torch.testing.assert_close(model.dino.state_dict(), before, rtol=0, atol=0)
    samples, pairs = make_batch(method, [tile], None).pixels, tile.pairs(1)
    lifted = torch.zeros(len(tile), 384)
    lifted[samples.rows[samples.row_index]] = samples.patches.interpolation.apply(samples.patches.tokens)
    for view in range(len(tiny_site.views)):
        view_pairs = pairs.subset(pairs["view"] == view)
        features = torch.tensor(model.dino.encode(tile.photograph(view, 140), 140)).float()
        grid = torch.tensor(2 * view_pairs["position"] - 1)[None, None]
        dense = torch.nn.functional.grid_sample(features.permute(2, 0, 1)[None], grid, "bilinear", "border", False)
        torch.testing.assert_close(lifted[view_pairs.point], dense[0, :, 0].T, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["early-fusion", "dino-fusion"])
def test_pose_noise_and_camera_dropout_apply_only_in_training(name, tiny_site):
    def make_training_state(**changes):
        trainer = tiny_site.make_trainer(name, **{"camera_dropout": 0, "batch": 3} | changes)
        return trainer._batches[0][0], trainer._batches.method, trainer.model.eval()

    def get_positions(batch):
        if name == "dino-fusion":
            return batch.pixels.patches.interpolation.weights
        return batch.pixels and batch.pixels.crops[0].xy

    (baseline, method, model), (noisy, _, _), (imageless, dropout_method, _) = (
        make_training_state(),
        make_training_state(pose_noise=2),
        make_training_state(camera_dropout=1),
    )
    assert not torch.equal(get_positions(baseline), get_positions(noisy))
    assert get_positions(imageless) is None or not len(get_positions(imageless))
    with torch.no_grad():
        tile = Tile(tiny_site.val, np.arange(len(tiny_site.val)))
        assert (method.predict(model, tile) == dropout_method.predict(model, tile)).all()


def test_pose_noise_moves_the_centre_by_the_focal_length_times_the_angle(tiny_site):
    camera, rng = tiny_site.site.camera, np.random.default_rng(0)
    centre = np.array([[camera.cx / camera.width, camera.cy / camera.height]])
    shifts = np.array([perturb_projections(centre, camera, 1, rng)[0] - centre[0] for _ in range(1000)])
    assert shifts.std(axis=0) * (67, 51) == pytest.approx(camera.fx * np.radians(1), rel=0.1)


@pytest.mark.parametrize("name", TRAINED)
def test_a_loader_process_makes_the_batches_of_the_training_process(name, tiny_site, capsys):
    batches = tiny_site.make_trainer(name)._batches
    ((_, labels),) = load_batches(batches, range(1), 1)
    assert torch.equal(labels, batches[0][1]) and "loader process" not in capsys.readouterr().err
