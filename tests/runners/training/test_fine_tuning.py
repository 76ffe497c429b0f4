import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from pixpoint.errors import InputError
from pixpoint.runners.checkpoints import TrainedModel, save_trained_model
from pixpoint.runners.training.loop import Trainer
from pixpoint.store.runs import Run
from tests.methods.test_stored_models import restore_run
from tests.support import TINY, make_set_options, run_command


@pytest.mark.parametrize("name", ["res16unet", "unet", "late-fusion", "deepchoice-mlp", "gated-fusion"])
@pytest.mark.parametrize("classes", [("Built", "water", "ground"), ("Built", "water", "ground", "wire")])
def test_head_rows_are_copied_for_classes_with_the_same_name(name, classes, make_trainer, smoke_fixture, tmp_path):
    old = make_trainer(name, steps=2)
    list(old.steps())
    save_trained_model(tmp_path, name, TrainedModel(old._batches.method, old.model, {}), {})
    method = smoke_fixture.make_method(name, init_weights=str(tmp_path))
    sizes = {"classes": len(classes), "pixel_classes": len(classes)}
    method.context = replace(method.context, class_names=classes, pixel_class_names=classes, **sizes)
    method.prepare_training = lambda model, data: None  # the data has the old classes
    before, after = (
        old.model.state_dict(),
        Trainer(method, smoke_fixture.data, 1, torch.device("cpu"), {}).model.state_dict(),
    )
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert 0 < len(changed) < len(before) / 2
    heads = [key for key in changed if "head" in key]
    assert heads or name in ("deepchoice-mlp", "gated-fusion")
    for key in heads:
        assert torch.equal(after[key][[0, 2]], before[key][[2, 0]]) and not torch.equal(after[key][1], before[key][1])


def test_a_network_of_another_shape_or_method_is_refused(make_trainer, tmp_path):
    old = make_trainer()
    save_trained_model(tmp_path, "res16unet", TrainedModel(old._batches.method, old.model, {}), {})
    with pytest.raises(InputError, match="does not fit the network"):
        make_trainer(init_weights=str(tmp_path), down_blocks=[2, 1])
    with pytest.raises(InputError, match="no model of UNet; it has res16unet"):
        make_trainer("unet", init_weights=str(tmp_path))
    with pytest.raises(InputError, match="neither the directory of a run"):
        make_trainer(init_weights=str(tmp_path / "nowhere"))


def test_a_model_of_format_1_takes_its_class_names_from_its_run(smoke_fixture, tmp_path):
    directory = next(restore_run(tmp_path / "run").glob("models/res16unet-seed*"))
    stored = json.loads((directory / "model.json").read_text())["settings"]
    method = smoke_fixture.make_method("res16unet", **stored | {"init_weights": str(tmp_path / "run")})
    names = list(Run.read(tmp_path / "run").classes)
    method.context = replace(method.context, class_names=(names[5], "other", names[0]))
    head = Trainer(method, smoke_fixture.data, 0, torch.device("cpu"), {}).model.head.weight
    assert torch.equal(head[[0, 2]], load_file(directory / "model.safetensors")["head.weight"][[5, 0]])


def test_a_fine_tuned_run_does_not_depend_on_its_source_run(survey, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    arguments = "run", survey, "--methods", "res16unet", *TINY
    run_command(*arguments, "--out", first, *make_set_options(steps=20)).assert_success()
    run_command(*arguments, "--out", second, *make_set_options(init_weights=first)).assert_success()
    old, new = (json.loads(next(run.glob("models/*/model.json")).read_text()) for run in (first, second))
    assert new["losses"][0] < 0.9 * old["losses"][0] and new["pretraining"] == "trained in first"
    first.rename(tmp_path / "moved")
    rerun = run_command(
        *arguments, "--out", second, *make_set_options(init_weights=tmp_path / "moved")
    ).assert_success()
    assert "nothing is trained" in rerun.text
    shutil.rmtree(tmp_path / "moved")
    predict_options = "--method", "res16unet", "--cloud", survey / "val-1/cloud.las", "--out", tmp_path / "labelled.las"
    run_command("predict", second, *predict_options).assert_success()
