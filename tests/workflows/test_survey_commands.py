"""map, transfer, predict and score."""

import shutil
import subprocess
import sys
from dataclasses import replace

import h5py
import laspy
import numpy as np
import pycolmap
import pyproj
import pytest
from PIL import Image

from pixpoint.datasets.demo.dataset import ORIGIN, write_colmap
from pixpoint.errors import InputError
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from pixpoint.workflows.inputs import make_survey_files
from tests.datasets.synthetic_datasets import format_metashape_xml, write_file
from tests.support import TINY, SyntheticSite, edit_las, get_metric, read_results, run_command, write_las


@pytest.fixture(scope="module")
def exact_site(tmp_path_factory):
    """A street in UTM coordinates, with exact masks."""
    directory, site = (
        tmp_path_factory.mktemp("exact"),
        SyntheticSite(7, size=(640, 480), views=8, length=20, spacing=0.08),
    )
    write_las(directory / "cloud.las", site.xyz + ORIGIN, classification=site.labels)
    write_colmap(directory, site.views, ORIGIN)
    for view in site.views:
        write_file(directory / "masks" / view.name, site.render_image_and_mask(view)[1])
    return directory, site


def run_transfer(directory, output_path, *options, masks="masks"):
    return run_command(
        "transfer",
        "--cloud",
        directory / "cloud.las",
        "--cameras",
        directory,
        "--masks",
        directory / masks,
        "--out",
        output_path,
        *options,
    )


def test_transfer_labels_the_truly_visible_points(exact_site, tmp_path):
    directory, site = exact_site
    run_transfer(directory, tmp_path / "out.laz").assert_success()
    labelled, visible = (
        laspy.read(tmp_path / "out.laz"),
        np.any([site.compute_true_visibility(view) for view in site.views], axis=0),
    )
    assert (labelled.label == site.labels)[visible].mean() >= 0.97
    assert (labelled.label[labelled.views == 0] == 255).all() and (labelled.views[~visible] == 0).mean() > 0.9
    assert (
        labelled.xyz == laspy.read(directory / "cloud.las").xyz
    ).all() and 0 <= labelled.confidence.min() < labelled.confidence.max() <= 1
    run_transfer(directory, tmp_path / "filled.las", "--fill").assert_success()
    assert 255 not in laspy.read(tmp_path / "filled.las").label


def test_transfer_takes_small_16_bit_masks(exact_site, tmp_path):
    directory, site = exact_site
    for mask in (directory / "masks").iterdir():
        ids = np.array(Image.open(mask).resize((320, 240), Image.Resampling.NEAREST)).astype(np.uint16)
        write_file(tmp_path / "small" / f"{mask.stem}.PNG", np.where(ids == 255, ids, ids + 1000))
    run_transfer(directory, tmp_path / "out.las", masks=tmp_path / "small").assert_success()
    label = laspy.read(tmp_path / "out.las").label
    assert (label == site.labels.astype(int) + 1000)[label != 255].mean() > 0.93


def test_an_input_is_never_overwritten(exact_site, tmp_path):
    directory, before = exact_site[0], (exact_site[0] / "cloud.las").read_bytes()
    (tmp_path / "link.las").symlink_to(directory / "cloud.las")
    for output_path in (directory / "cloud.las", tmp_path / "link.las"):
        run_transfer(directory, output_path).assert_input_error("never overwritten")
    run_command(
        "map", "--cloud", directory / "cloud.las", "--cameras", directory, "--out", directory / "images.txt"
    ).assert_input_error("never overwritten")
    run_command(
        "score", directory / "cloud.las", directory / "cloud.las", "--out", directory / "cloud.las"
    ).assert_input_error("never overwritten")
    run_transfer(directory, tmp_path / "out.ply").assert_input_error(".las or .laz")
    run_transfer(directory, tmp_path / "out.las", "--max-distance", "0.01").assert_input_error("maximum distance")
    assert (directory / "cloud.las").read_bytes() == before and [path.name for path in tmp_path.iterdir()] == [
        "link.las"
    ]


def test_map_and_transfer_need_no_torch(survey, tmp_path):
    scene = survey / "val-1"
    inputs = ["--cloud", scene / "cloud.las", "--cameras", scene / "sparse"]
    for arguments in (
        ["map", *inputs, "--out", tmp_path / "m.h5"],
        ["transfer", *inputs, "--masks", scene / "masks", "--out", tmp_path / "t.las"],
    ):
        script = "import sys, pixpoint.cli as cli; cli.app(standalone_mode=False); assert 'torch' not in sys.modules"
        subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    with h5py.File(tmp_path / "m.h5") as file:
        views = laspy.read(tmp_path / "t.las").views
        assert (np.bincount(file["point"], minlength=len(views)) == views).all() and file["image_names"].asstr()[
            1
        ] == "001.png"


def test_map_finds_the_observations_of_a_real_colmap_model(real_data, tmp_path):
    directory = real_data / "metashape/colmap_maupertuis"
    model = pycolmap.Reconstruction(str(directory))
    row_by_point = {point: row for row, point in enumerate(model.points3D)}
    np.savetxt(tmp_path / "points.txt", [model.points3D[point].xyz for point in row_by_point])
    run_command(
        "map", "--cloud", tmp_path / "points.txt", "--cameras", directory, "--out", tmp_path / "m.h5"
    ).assert_success()
    with h5py.File(tmp_path / "m.h5") as file:
        uv_by_pair = dict(
            zip(
                zip(file["point"][:], file["image_names"].asstr()[:][file["image"][:]], strict=True),
                file["uv"][:],
                strict=True,
            )
        )
    observed = [
        ((row_by_point[p.point3D_id], image.name), p.xy)
        for image in model.images.values()
        for p in image.points2D
        if p.has_point3D()
    ]
    errors = [np.linalg.norm(uv_by_pair[pair] - xy) for pair, xy in observed if pair in uv_by_pair]
    assert len(errors) >= 0.7 * len(observed) and np.median(errors) < 0.5


@pytest.mark.parametrize("geoid", [0, 47.3, -28.6])
def test_a_height_offset_from_the_geoid_is_diagnosed(geoid, tmp_path):
    from pixpoint.datasets.demo.rendering import look_at

    site, to_earth = (
        SyntheticSite(1, size=(200, 150), length=30, spacing=0.2),
        pyproj.Transformer.from_crs(pyproj.CRS(32632).to_3d(), 4978),
    )
    views = [
        look_at(f"{n}.png", site.camera, np.array([4.0 * n - 10, 3 * (n % 2), 30]), 0.1 * n, -1.3) for n in range(6)
    ]
    origin, *tips = np.transpose(to_earth.transform(*(ORIGIN + np.vstack([np.zeros(3), np.eye(3)])).T))
    left, _, right = np.linalg.svd((tips - origin).T)
    rotation = left @ right
    geocentric = [
        replace(view, rotation=view.rotation @ rotation.T, centre=origin + rotation @ view.centre) for view in views
    ]
    write_file(
        tmp_path / "cameras.xml",
        format_metashape_xml(geocentric, shift=origin, reference=pyproj.CRS(4326).to_wkt("WKT1_GDAL")),
    )
    for view in views:
        for directory, pixels in zip(("images", "masks"), site.render_image_and_mask(view), strict=True):
            write_file(tmp_path / directory / view.name, pixels)
    cloud = write_las(tmp_path / "cloud.las", site.xyz + ORIGIN - (0, 0, geoid))
    edit_las(cloud, lambda las: las.header.add_crs(pyproj.CRS(32632)))
    arguments = [
        "transfer",
        "--cloud",
        cloud,
        "--cameras",
        tmp_path / "cameras.xml",
        "--masks",
        tmp_path / "masks",
        "--out",
        tmp_path / "out.las",
    ]
    without_images = "map", *arguments[1:5], "--out", tmp_path / "mapping.h5"
    run_command(*without_images).assert_input_error("geoid", "--height-offset")
    run_command(*without_images, "--height-offset", -geoid).assert_success()
    if geoid:
        run_command(*arguments, "--height-offset", geoid).assert_input_error("geoid", "--height-offset")
        for image_options in ([], ["--images", tmp_path / "images"]):
            if image_options:  # with a mask missing, colours decide
                (tmp_path / "masks/2.png").unlink()
            text = run_command(*arguments, *image_options).assert_input_error("geoid", "--height-offset").text
            assert float(text.split("moved by ")[1].split()[0]) == pytest.approx(-geoid, abs=1)
        arguments += ["--height-offset", -geoid]
    run_command(*arguments).assert_success()
    labelled = laspy.read(tmp_path / "out.las")
    assert (labelled.label == site.labels)[
        labelled.label != 255
    ].mean() > 0.85 and labelled.header.parse_crs().to_epsg() == 32632


@pytest.mark.parametrize("offset", [0, 29])
def test_height_offset_of_aerial_cameras_is_found_across_tiles(offset, real_data, tmp_path):
    """COLMAP states no vertical datum, so only the images show the offset."""
    cloud = laspy.read(real_data / "brighton-beach/model.laz")
    xyz = cloud.xyz[::10] - (0, 0, offset)
    tile_index = np.digitize(xyz[:, 0], np.quantile(xyz[:, 0], [0.01, 0.2, 0.4, 0.6, 0.8]))
    for index in range(6):
        path = write_las(tmp_path / f"{index}.las", xyz[tile_index == index])
        edit_las(path, lambda las: las.header.add_crs(pyproj.CRS(32615)))
    files = make_survey_files(tmp_path, real_data / "brighton-beach/sparse", real_data / "brighton-beach/images")
    if offset:
        with pytest.raises(InputError, match=r"moved by -2(8\.[5-9]|9\.[0-5])"):
            files.views()
    else:
        assert len(files.views()) == 18


def run_predict(run, method, scene, output_path, *options):
    inputs = "--cloud", scene / "cloud.las", "--cameras", scene / "sparse", "--images", scene / "images"
    return run_command("predict", run, "--method", method, *inputs, "--out", output_path, *options)


@pytest.mark.parametrize(
    "method", ["deeplabv3plus", "res16unet", "early-fusion", "late-fusion", "vote", "deepchoice-transformer"]
)
def test_predict_reproduces_the_val_predictions(method, finished_run, survey, tmp_path, monkeypatch):
    moved, scene = (
        shutil.copytree(finished_run, tmp_path / "moved"),
        shutil.copytree(survey / "val-1", tmp_path / "new"),
    )
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / "empty"))
    edit_las(scene / "cloud.las", lambda las: setattr(las, "classification", np.full(len(las), 99)))
    assert "Warning" not in run_predict(moved, method, scene, tmp_path / "out.laz").assert_success().text
    stored = read_arrays(moved / Run.read(moved).find(method, None).predictions["val"] / "0.h5")["labels"]
    assert (laspy.read(tmp_path / "out.laz").label == stored).all()
    run_command("score", survey / "val-1/cloud.las", tmp_path / "out.laz", "--out", tmp_path / "s.csv").assert_success()
    for scope in ("all", "seen"):
        assert get_metric(read_results(tmp_path / "s.csv"), "out.laz", scope, "miou") == get_metric(
            read_results(moved), method, scope, "miou"
        )


def test_predict_reports_errors_and_warnings(finished_run, survey, tmp_path):
    scene, output_path = shutil.copytree(survey / "val-1", tmp_path / "new"), tmp_path / "out.las"
    run_predict(finished_run, "anyview", scene, output_path).assert_input_error("oracle")
    run_predict(finished_run, "upernet", scene, output_path).assert_input_error("no results for 'upernet'")
    run_predict(finished_run, "mean", scene, output_path, "--seed", 4).assert_input_error("no seed 4")
    run_command(
        "predict", finished_run, "--method", "mean", "--cloud", scene / "cloud.las", "--out", output_path
    ).assert_input_error("--cameras")
    edit_las(
        scene / "cloud.las",
        lambda las: setattr(las, "points", las.points[np.random.default_rng(0).random(len(las)) < 0.08]),
    )
    result = run_command(
        "predict", finished_run, "--method", "res16unet", "--cloud", scene / "cloud.las", "--out", output_path
    )
    assert "point spacing" in result.assert_success().text


def test_one_survey_without_masks_goes_from_check_to_a_labelled_laz(survey, tmp_path):
    scene = shutil.copytree(survey / "train-1", tmp_path / "site")
    edit_las(
        scene / "cloud.las",
        lambda las: setattr(las, "classification", np.where(las.classification < 3, 2, 6 + las.classification % 2)),
    )
    (description := tmp_path / "dataset.yaml").write_text(
        "classes: {ground: [2], object: [6, 7]}\nscenes:\n"
        "  - {name: site, split: auto, cloud: site/cloud.las, cameras: site/sparse, images: site/images}\n"
    )
    run_command("check", description, "--out", tmp_path / "check").assert_success()
    text = run_command("run", description, "--out", tmp_path / "run", *TINY).assert_success().text
    assert text.index("Points per class") < text.index("Estimated time") < text.index("Trained")
    run_predict(tmp_path / "run", "early-fusion", survey / "val-1", tmp_path / "labelled.laz").assert_success()
    assert set(laspy.read(tmp_path / "labelled.laz").label) <= {2, 6}


def test_score_matches_precomputed_values(tmp_path):
    xyz = np.random.default_rng(0).uniform(0, 50, (600, 3))
    truth = np.repeat([0, 7, 9, 255], [200, 300, 20, 80]).astype(np.uint8)
    label = np.repeat([0, 255, 7, 0, 33, 7, 0], [150, 50, 240, 30, 30, 20, 80]).astype(np.uint8)
    files = (
        write_las(tmp_path / "truth.las", xyz, classification=truth),
        write_las(tmp_path / "mine.las", xyz, label=label),
    )
    run_command("score", *files, "--out", tmp_path / "s.csv").assert_success()
    frame = read_results(tmp_path / "s.csv")
    assert get_metric(frame, "mine.las", "all", "iou", "0") == pytest.approx(100 * 150 / 230, abs=1e-3)
    assert get_metric(frame, "mine.las", "all", "miou") == pytest.approx(50 * (150 / 230 + 240 / 320), abs=1e-3)
    assert get_metric(frame, "mine.las", "all", "oa") == 75
    for other, cause in ((xyz[::-1], "same order"), (xyz[:10], "10 points")):
        write_las(files[1], other, label=label[: len(other)])
        run_command("score", *files, "--out", tmp_path / "s.csv").assert_input_error(cause)
