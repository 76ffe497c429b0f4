import inspect
import re
import subprocess
import sys

import laspy
import numpy as np
import pytest
import torch
from torch import nn

import pixpoint
from pixpoint.cli import app
from pixpoint.datasets.base import Dataset
from pixpoint.methods import METHODS
from pixpoint.methods.base import POINTS_ONLY, Method
from pixpoint.scene import ClassSet, Cloud, Scene
from pixpoint.store.files import read_json
from pixpoint.store.runs import Run
from tests.support import TINY, get_metric, read_results

TINY_OPTIONS = {"settings_file": TINY[1]}


@pytest.fixture(autouse=True)
def unregister_custom_methods():
    yield
    METHODS.added.clear()


def make_height_method(threshold):
    class ByHeight(Method):
        paradigm = POINTS_ONLY
        needs_images = False

        def predict(self, model, tile):
            return np.eye(self.context.classes)[(tile["height"] > threshold).astype(int)]

    return ByHeight


class Poles(Dataset):
    classes = ClassSet.of({"ground": [2], "pole": [7]})

    def scenes(self):
        return [
            Scene(split, split, (), lambda seed=seed: self.cloud(seed), details={"seed": seed})
            for seed, split in enumerate(("train", "val"))
        ]

    @staticmethod
    def cloud(seed):
        rng = np.random.default_rng(seed)
        ground, pole = rng.uniform(0, (20, 20, 0.01), (4000, 3)), rng.uniform((5, 5, 1), (5.1, 5.1, 6), (500, 3))
        return Cloud(np.vstack([ground, pole]), np.repeat(np.uint8([0, 1]), [4000, 500]))


def test_importing_and_mapping_and_a_mistyped_setting_load_no_torch(survey):
    script = f"""
import sys, pixpoint
assert "numpy" not in sys.modules
for settings in ({{"stpes": 3}}, {{"steps": "many"}}, {{"res16unet.loss": "ohme"}}):
    try:
        pixpoint.run("demo", settings=settings)
    except pixpoint.InputError as error:
        print(error)
assert len(pixpoint.map_points({str(survey / "val-1/cloud.las")!r}, {str(survey / "val-1/sparse")!r}))
assert "torch" not in sys.modules
"""
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert len(printed.splitlines()) == 3 and "'steps'" in printed and "'ohem'" in printed


def test_every_command_has_a_function_with_its_arguments():
    for command in app.registered_commands:
        parameters = inspect.signature(getattr(pixpoint, command.name)).parameters
        options = inspect.signature(command.callback).parameters.values()
        names = {option.name for option in options if option.kind != option.KEYWORD_ONLY or "reading" not in parameters}
        python_names = {"assignments": "settings", "directory": "folder"}  # the latter is positional in a command
        assert {python_names.get(name, name) for name in names} <= parameters.keys(), command.name


def test_custom_classes_run_predict_and_open_again(tmp_path, capsys):
    method_type = make_height_method(0.5)
    run = pixpoint.run(Poles, methods=[method_type], seeds=range(2), out=tmp_path / "run")
    assert capsys.readouterr().out == "" and not run.failures
    assert run.leaderboard()[["method", "miou", "seeds"]].values.tolist() == [["ByHeight", 100, 2]]
    assert run.results.value.tolist() == pytest.approx(read_results(run.folder).value.tolist(), abs=1e-3)
    assert "ByHeight" in run._repr_html_()

    METHODS.added.clear()
    xyz = Poles.cloud(5).xyz
    with pytest.raises(pixpoint.InputError, match="open_run"):
        pixpoint.open_run(run.folder).model("ByHeight").predict(xyz)
    labelled = pixpoint.open_run(run.folder, classes=[method_type]).model("ByHeight", seed=1).predict(xyz)
    assert labelled.label.tolist() == [2] * 4000 + [7] * 500 and labelled.confidence.min() > 0.99
    labelled.write(tmp_path / "poles.laz")
    written = laspy.read(tmp_path / "poles.laz")
    assert (written.label == labelled.label).all() and np.allclose(written.xyz, xyz, atol=1e-3)


def test_a_changed_class_is_rerun_and_its_versions_are_never_pooled(tmp_path, capsys):
    pixpoint.run(Poles, methods=[make_height_method(0.5)], seeds=[0, 1], out=tmp_path)
    assert "to do" not in pixpoint.run(Poles, methods=[make_height_method(0.5)], out=tmp_path, dry_run=True)
    leaderboard = pixpoint.run(Poles, methods=[make_height_method(3.0)], seeds=[1], out=tmp_path).leaderboard()
    assert "Seed 0 of the earlier version stays" in capsys.readouterr().err
    assert (
        leaderboard.seeds.tolist() == [1, 1]
        and leaderboard.miou[0] == 100
        and leaderboard.variant[0]
        and not leaderboard.variant[1]
    )


def test_one_custom_loss_and_backbone_serve_every_paradigm(survey, tmp_path):
    class Narrow(nn.Linear):
        def __init__(self, inputs):
            super().__init__(inputs, 7)

    class Raised(nn.CrossEntropyLoss):
        def forward(self, logits, labels):
            return 1000 + super().forward(logits, labels)

    methods, components = ["res16unet", "early-fusion"], {"network": Narrow, "loss": Raised}
    run = pixpoint.run(survey, methods=methods, settings=components, out=tmp_path, **TINY_OPTIONS)
    for row in Run.read(run.folder).rows:
        record = read_json(tmp_path / row.model / "model.json")
        assert row.settings["network"] == "Narrow" and min(record["losses"]) > 1000


def test_a_model_initialises_another_run_unless_that_leaks_training_data(finished_run, survey, tmp_path):
    model = pixpoint.open_run(finished_run).model("res16unet")
    frozen = {"init_weights": model, "rate": 1e-12, "final_rate": 0, "norm_momentum": 1e-12}
    tuned = pixpoint.run(survey, methods="res16unet", settings=frozen, seeds=7, out=tmp_path / "a", **TINY_OPTIONS)
    assert get_metric(tuned.results, "res16unet", "all", "oa") == pytest.approx(
        get_metric(read_results(finished_run), "res16unet", "all", "oa"), abs=0.05
    )
    with pytest.raises(pixpoint.InputError, match="leak"):
        pixpoint.run(
            survey, methods="res16unet", settings=frozen | {"cross_validate": 2}, out=tmp_path / "b", **TINY_OPTIONS
        )


def test_samples_hold_every_voxel_once_and_their_pairs_are_those_of_map(survey):
    samples = pixpoint.load_dataset(survey).samples("val", points=2000, views=99)
    batch = samples.collate(list(samples))
    cloud = laspy.read(survey / "val-1/cloud.las")
    raw = batch["raw_index"].numpy()
    assert len(samples) > 1 and len(set(raw)) == len(raw) and all(map(torch.is_tensor, batch.values()))
    assert (batch["labels"].numpy() == np.array(cloud.classification)[raw]).all()
    assert np.allclose((batch["xyz"] + batch["origin"][batch["batch"]]).numpy(), cloud.xyz[raw], atol=1e-3, rtol=0)

    pairs = pixpoint.map_points(cloud.xyz, survey / "val-1/sparse")
    mapped = {(point, *uv) for point, uv in zip(pairs.point.tolist(), pairs.uv.astype(int).tolist(), strict=True)}
    sample_pairs = zip(raw[batch["pair_point"]].tolist(), batch["pair_uv"].long().tolist(), strict=True)
    assert np.mean([(point, *uv) in mapped for point, uv in sample_pairs]) > 0.9
    assert batch["images"].shape[1:] == (3, *batch["image_size"][0].flip(0).tolist())
    assert batch["pair_image"].max() == len(batch["images"]) - 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pixpoint.run("demo", methods=[int]), "subclass of Method"),
        (lambda: pixpoint.run("demo", methods=[Method]), "lacks predict and paradigm"),
        (lambda: pixpoint.run("demo", settings={"steps": int}), "take a class"),
        (lambda: pixpoint.open_run("nowhere"), "run.json"),
        (lambda: pixpoint.map_points(np.zeros((5, 2)), "sparse"), r"\(N, 3\)"),
        (lambda: pixpoint.map_points("a.las", "sparse", heigth_offset=1), "height_offset"),
    ],
)
def test_bad_input_raises(call, cause):
    with pytest.raises(pixpoint.InputError, match=cause):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("compare", "ByHeight"),
        ("own_backbone", "late-fusion"),
        ("own_fusion", "GatedMeanFusion"),
        ("own_loop", "Epoch 5"),
    ],
)
def test_the_examples_run(name, printed, tmp_path, request):
    script = request.config.rootpath / "examples" / f"{name}.py"
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and printed in result.stdout, result.stderr


def test_the_methods_in_the_manual_run(survey, tmp_path, request):
    blocks = re.findall(r"```python\n(.*?)```", (request.config.rootpath / "docs/extending.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {"__name__": "__main__"})
    methods = [names[name] for name in ("PointMlp", "ColourMlp", "SparseActivationMlp")]
    run = pixpoint.run(survey, methods=methods, settings={"steps": 200}, out=tmp_path)
    assert not run.failures and run.leaderboard().oa_seen.min() > 35
