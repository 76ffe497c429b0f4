"""`TrainedMethod.compute_losses` in the training loop."""

import json
import pickle
import struct
from collections import defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event
from torch import nn
from torch.nn import functional

import pixpoint
from pixpoint.errors import InputError
from pixpoint.methods.base import POINTS_ONLY, Context, TrainedMethod, run, tensor
from pixpoint.methods.settings.training import TrainingSettings
from pixpoint.models import synchronization
from pixpoint.runners.training.loop import Trainer


class HeightRegression(TrainedMethod):
    """Calls submodules directly. Only the auxiliary term uses the last layer, and some batches lack that term."""

    paradigm = POINTS_ONLY
    needs_images = False

    def build(self):
        return nn.ModuleList([nn.Linear(3, 8), nn.Linear(8, self.context.classes), nn.Linear(8, 1)])

    def sample(self, data, rng):
        tile, labels = data.cylinder(rng, radius=2, balance=1)
        return (tensor(tile["shape"]), tensor(tile["height"]), bool(rng.integers(2))), tensor(labels, np.uint8)

    def compute_losses(self, model, inputs, labels):
        shape, height, is_regressed = inputs
        hidden = model[0](shape)
        self.hidden_dtype = hidden.dtype
        losses = {"classes": self.compute_segmentation_loss(model[1](hidden), labels)}
        if is_regressed:
            losses["height"] = 0.1 * functional.l1_loss(model[2](hidden)[:, 0], height)
        return losses

    def predict(self, model, tile):
        return run(nn.Sequential(*model[:2]), tensor(tile["shape"])).cpu().numpy()


def make_trainer(smoke_fixture, **changes):
    settings = TrainingSettings(**{"steps": 6, "loaders": 0, "precision": "32-true"} | changes)
    return Trainer(HeightRegression(settings, Context(3, 3, 0.3)), smoke_fixture.data, 0, torch.device("cpu"), {})


def read_scalars(directory):
    """Return {tag: {step: value}}. A TFRecord is a uint64 length, a CRC, the payload and another CRC."""
    data = next(directory.iterdir()).read_bytes()
    scalars = defaultdict(dict)
    while data:
        (length,) = struct.unpack("<Q", data[:8])
        event = Event.FromString(data[12 : 12 + length])
        for value in event.summary.value:
            scalars[value.tag][event.step] = value.simple_value
        data = data[16 + length :]
    return scalars


def test_a_step_descends_the_sum_of_all_terms(smoke_fixture):
    trainer = make_trainer(smoke_fixture, steps=1, accumulate=4, optimizer="sgd", rate=0.1, warmup=0, weight_decay=0)
    first, classifier, regressor = trainer.model
    batches = [trainer._batches[index] for index in range(4)]
    assert {inputs[2] for inputs, _ in batches} == {False, True}
    expected_loss = 0
    for (shape, height, is_regressed), labels in batches:
        expected_loss += functional.cross_entropy(classifier(first(shape)), labels.long(), ignore_index=255) / 4
        expected_loss += is_regressed * 0.1 * (regressor(first(shape))[:, 0] - height).abs().mean() / 4
    parameters = list(trainer.model.parameters())
    gradients = torch.autograd.grad(expected_loss, parameters)
    expected = [parameter - 0.1 * gradient for parameter, gradient in zip(parameters, gradients, strict=True)]
    list(trainer.steps())
    assert trainer.losses == pytest.approx([expected_loss.item()])
    torch.testing.assert_close(parameters, expected)


@pytest.mark.parametrize("asynchronous_devices", [(), ("cpu",)])
def test_logged_terms_add_up_to_the_loss(asynchronous_devices, smoke_fixture, tmp_path, monkeypatch):
    monkeypatch.setattr(synchronization, "ASYNCHRONOUS_DEVICES", asynchronous_devices)
    trainer = make_trainer(smoke_fixture, accumulate=2, precision="bf16-mixed")
    trainer.fit("", tmp_path / "resume", tmp_path / "events")
    scalars = read_scalars(tmp_path / "events")
    totals = [scalars["losses/classes"][step] + scalars["losses/height"].get(step, 0) for step in range(1, 7)]
    assert scalars["losses/height"] and totals == pytest.approx(trainer.losses)
    assert trainer._batches.method.hidden_dtype == torch.bfloat16


def test_loader_processes_receive_no_loss_weights(smoke_fixture):
    method = make_trainer(smoke_fixture, loss="weighted")._batches.method
    assert method.segmentation_loss is not None and pickle.loads(pickle.dumps(method)).segmentation_loss is None


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (torch.zeros(()), "dict of named loss tensors, but returned Tensor"),
        ({}, "returned an empty dict"),
        ({"height": torch.zeros(5)}, r"'height' must be a scalar tensor, but has shape \(5,\)"),
        ({"height": 0.0}, "'height' must be a scalar tensor, but has type float"),
    ],
)
def test_an_invalid_result_names_the_method_and_the_term(result, message, smoke_fixture, monkeypatch):
    monkeypatch.setattr(HeightRegression, "compute_losses", lambda *_: result)
    with pytest.raises(InputError, match=f"HeightRegression.compute_losses.*{message}"):
        list(make_trainer(smoke_fixture).steps())


@pytest.mark.slow
def test_two_processes_equal_two_accumulated_batches(survey, tmp_path):
    outcomes = []
    for setting in ("devices", "accumulate"):
        settings = {setting: 2, "steps": 8, "optimizer": "sgd", "rate": 0.05, "precision": "32-true"}
        result = pixpoint.run(survey, methods=[HeightRegression], settings=settings, out=tmp_path / setting)
        assert not result.failures
        (directory,) = (tmp_path / setting / "models").glob("*-seed0-*")
        losses = json.loads((directory / "model.json").read_text())["losses"]
        outcomes.append((losses, load_file(directory / "model.safetensors")))
    torch.testing.assert_close(*outcomes, atol=1e-5, rtol=1e-5)
