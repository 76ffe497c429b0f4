"""`predict` on tiles, and into `classification`."""

import shutil

import laspy
import numpy as np
import pytest
import yaml

import pixpoint
from pixpoint.datasets.survey import Survey
from pixpoint.formats.clouds import CloudSource
from pixpoint.runners.inference.survey_predictor import SurveyPredictor
from pixpoint.scene import NO_LABEL, ClassSet
from pixpoint.settings import Settings
from pixpoint.workflows.delivery import ClassifiedCloudWriter
from tests.methods.test_stored_models import STORED, restore_run
from tests.support import TINY, SyntheticSite, edit_las, read_results, run_command, write_las

CLASSES = ClassSet.of({"ground": [2], "wire": [14, 13], "pylon": [70]})
CORNER = np.array([770_500, 6_277_500, 90])


def generate_street(seed, length=12):
    """Its points, their labels as ground (2) or object (6), and an intensity in 8 bits that separates them."""
    site = SyntheticSite(seed, length=length, spacing=0.3, noise=0.01)
    labels = np.where(site.labels < 3, 2, 6)
    return (site.xyz + CORNER).round(2), labels, site.rng.normal(25 * labels, 20).clip(0, 255).astype(int)


def write_description(directory, *scenes):
    (directory / "dataset.yaml").write_text(
        yaml.safe_dump({"classes": {"ground": [2], "object": [6]}, "scenes": scenes})
    )
    return directory / "dataset.yaml"


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """Trained on 16 bits, and scored on the same street in 16 (val) and in 8 (test)."""
    directory = tmp_path_factory.mktemp("trained")
    for name, seed, scale in (("train", 0, 256), ("val", 1, 256), ("test", 1, 1)):
        xyz, labels, intensity = generate_street(seed)
        write_las(directory / f"{name}.las", xyz + 1000 * seed, classification=labels, intensity=intensity * scale)
    description = write_description(
        directory, *({"cloud": f"{name}.las", "split": name} for name in ("train", "val", "test"))
    )
    run_command(
        "run", description, "--out", directory / "run", "--methods", "res16unet", *TINY, "--set", "steps=80"
    ).assert_success()
    return directory / "run"


def run_predict(run, cloud, output_path, *options):
    return run_command("predict", run, "--method", "res16unet", "--cloud", cloud, "--out", output_path, *options)


def test_the_bit_depth_of_intensity_changes_no_score_and_no_label(trained_run):
    scores = read_results(trained_run).query("metric == 'miou' and scope == 'all'").set_index("split").value
    assert scores["val"] == scores["test"] > 70
    model = pixpoint.open_run(trained_run).model("res16unet")
    assert (
        model.predict(trained_run.parent / "val.las").label == model.predict(trained_run.parent / "test.las").label
    ).all()


def test_mean_confidence_equals_the_accuracy_on_val(trained_run):
    labelled = pixpoint.open_run(trained_run).model("res16unet").predict(trained_run.parent / "val.las")
    accuracy = np.mean(labelled.label == laspy.read(trained_run.parent / "val.las").classification)
    assert labelled.confidence.dtype == np.float32 and labelled.confidence.mean() == pytest.approx(accuracy, abs=0.003)


def test_a_model_of_format_1_accepts_another_intensity_bit_depth(tmp_path):
    cloud = shutil.copy(STORED / "survey/cloud.laz", tmp_path)
    model = pixpoint.open_run(restore_run(tmp_path / "run")).model("res16unet")
    before = model.predict(cloud).label
    edit_las(cloud, lambda las: setattr(las, "intensity", las.intensity // 256))
    assert (model.predict(cloud).label == before).mean() > 0.99 and laspy.read(cloud).intensity.max() > 100


@pytest.fixture
def tiles(tmp_path):
    """A street far longer than the tiles' margins: whole.las, and three tiles with offsets of their own."""
    xyz, _, intensity = generate_street(2, length=240)
    write_las(tmp_path / "whole.las", xyz, intensity=intensity)
    (tmp_path / "tiles").mkdir()
    tile = np.digitize(xyz[:, 0] - CORNER[0], [-50, 31])
    names = ["a.las", "b 1.LAZ", "c.laz"]
    for index, name in enumerate(names):
        write_las(tmp_path / "tiles" / name, xyz[tile == index], intensity=intensity[tile == index])
    return {name: tile == index for index, name in enumerate(names)}


def test_tiles_get_the_labels_of_the_merged_cloud_and_an_interrupted_job_resumes(
    trained_run, tiles, tmp_path, monkeypatch
):
    merged = pixpoint.open_run(trained_run).model("res16unet").predict(tmp_path / "whole.las")
    predict_tile, requested_tiles = SurveyPredictor.predict_tile, []

    def interrupt_once(self, name):
        requested_tiles.append(name)
        if len(requested_tiles) == 2:
            raise KeyboardInterrupt
        return predict_tile(self, name)

    monkeypatch.setattr(SurveyPredictor, "predict_tile", interrupt_once)
    arguments = trained_run, "res16unet", tmp_path / "tiles", tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        pixpoint.predict(*arguments, field="classification")
    written = pixpoint.predict(*arguments, field="classification")
    assert (
        requested_tiles == ["a.las", "b 1.LAZ", "b 1.LAZ", "c.laz"] and sorted((tmp_path / "out").iterdir()) == written
    )
    for name, rows in tiles.items():
        delivered = laspy.read(tmp_path / "out" / name)
        assert (delivered.classification == merged.label[rows]).mean() >= 0.999 and set(merged.label[rows]) == {2, 6}
        assert np.quantile(np.abs(delivered.confidence - merged.confidence[rows]), 0.99) < 1e-3


def test_outputs_never_replace_inputs_or_other_files(trained_run, tiles, tmp_path):
    run_predict(trained_run, tmp_path / "tiles", tmp_path / "tiles").assert_input_error("never overwritten")
    run_predict(trained_run, tmp_path / "tiles/*.laz", tmp_path / "one.laz").assert_input_error("a directory for tiles")
    (tmp_path / "out").mkdir()
    shutil.copy(tmp_path / "whole.las", tmp_path / "out/a.las")
    run_predict(trained_run, tmp_path / "tiles", tmp_path / "out").assert_input_error("a.las", "never overwritten")
    run_predict(trained_run, tmp_path / "whole.las", tmp_path / "x.las", "--field", "Intensity").assert_input_error(
        "--field"
    )
    run_predict(trained_run, tmp_path / "whole.las", tmp_path / "x.las", "--min-confidence", 60).assert_input_error(
        "from 0 to 1"
    )


def test_copc_tile_is_delivered_under_a_plain_name(trained_run, tmp_path):
    xyz, _, intensity = generate_street(2)
    (tmp_path / "tiles").mkdir()
    cloud = write_las(tmp_path / "tiles/a.copc.laz", xyz, intensity=intensity)
    write_las(tmp_path / "tiles/b.laz", xyz + 20, withheld=np.ones(len(xyz), bool))
    run_predict(trained_run, tmp_path / "tiles", tmp_path / "out").assert_success()
    assert [path.name for path in (tmp_path / "out").glob("*.laz")] == ["a.laz"]
    run_predict(trained_run, cloud, tmp_path / "x.copc.laz").assert_input_error("not COPC", "x.laz")
    run_predict(trained_run, cloud, tmp_path / "x.laz", "--field", "3d_class").assert_input_error("--field", "letter")


def test_cloud_in_another_unit_is_refused_until_both_units_are_stated(trained_run, tmp_path):
    xyz, labels, intensity = generate_street(2)
    cloud = write_las(tmp_path / "feet.las", (xyz - CORNER) / 0.3048, intensity=intensity * 256)
    run_predict(trained_run, cloud, tmp_path / "out.las").assert_input_error(
        "another unit", "feet against metres", "--units"
    )
    run = shutil.copytree(trained_run, tmp_path / "run")
    description = yaml.safe_load((trained_run.parent / "dataset.yaml").read_text())
    scenes = [
        scene | {"cloud": str(trained_run.parent / scene["cloud"]), "name": scene["cloud"]}
        for scene in description["scenes"]
    ]
    (tmp_path / "dataset.yaml").write_text(yaml.safe_dump(description | {"scenes": scenes, "units": "m"}))
    options = "--out", run, "--methods", "res16unet", *TINY, "--set", "steps=80"
    run_command("run", tmp_path / "dataset.yaml", *options).assert_success()
    run_predict(run, cloud, tmp_path / "out.las", "--units", "ft").assert_success()
    assert (laspy.read(tmp_path / "out.las").label == labels).mean() > 0.85


def test_outliers_change_no_label_of_a_network(trained_run, tmp_path):
    xyz, _, intensity = generate_street(2)
    noise = xyz[:: len(xyz) // 10][:10] + np.repeat([(0, 0, -40), (13, 0, -40)], 5, axis=0)
    write_las(tmp_path / "clean.las", xyz, intensity=intensity)
    write_las(tmp_path / "noisy.las", np.vstack([xyz, noise]), intensity=np.append(intensity, [65535] * 10))
    model = pixpoint.open_run(trained_run).model("res16unet")
    expected, actual = (model.predict(tmp_path / name).label for name in ("clean.las", "noisy.las"))
    assert set(expected) == {2, 6} and (actual[: len(xyz)] == expected).mean() > 0.999


def test_classification_keeps_user_labels_and_leaves_low_confidence_unclassified(tmp_path):
    original_codes = np.array([0, 1, 13, 7, 1, 2, 13, 1])
    withheld = np.arange(8) == 7
    xyz = np.random.default_rng(0).uniform(0, 9, (8, 3))
    source = CloudSource(
        write_las(
            tmp_path / "in.las", xyz, classification=original_codes, withheld=withheld, user_data=original_codes + 9
        )
    )
    label = np.array([70, 2, 2, 2, 14, 14, 2], np.uint8)
    confidence = np.array([0.9, 0.4, 0.3, 0.9, 0.9, 0.9, 0.9], np.float32)
    user_labels = np.array([NO_LABEL, NO_LABEL, 1, NO_LABEL, 0, NO_LABEL, 2], np.uint8)
    ClassifiedCloudWriter(CLASSES, min_confidence=0.5).write(
        source, tmp_path / "out.laz", label, confidence, np.zeros(7, int), user_labels
    )
    delivered = laspy.read(tmp_path / "out.laz")
    assert (
        list(delivered.classification) == [70, 1, 13, 7, 2, 2, 70, 1]
        and (delivered.user_data == original_codes + 9).all()
    )
    assert list(delivered.confidence) == pytest.approx([0.9, 0.4, 1, 1, 1, 1, 1, 0])
    names = delivered.header.vlrs.get("ClassificationLookupVlr")[0].lookups
    assert [names[code] for code in (2, 13, 14, 70)] == ["ground", "wire", "wire", "pylon"]


def test_a_cloud_in_feet_is_read_in_the_unit_of_the_first(tmp_path):
    xyz, labels, _ = generate_street(3)
    write_las(tmp_path / "metres.las", xyz, classification=labels)
    write_las(tmp_path / "feet.las", xyz / 0.3048)
    write_las(tmp_path / "object.las", xyz[labels == 6] / 0.3048)
    write_description(
        tmp_path, {"cloud": "metres.las", "units": "m"}, {"cloud": "feet.las", "units": "ft", "labels": "object.las"}
    )
    first, second = (site.tiles[0].read_cloud() for site in Survey(tmp_path, Settings()).sites())
    assert np.abs(first.xyz - second.xyz).max() < 1e-3 and ((second.labels == 1) == (labels == 6)).mean() > 0.999
