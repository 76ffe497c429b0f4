"""The GPU's numeric path, on any device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pixpoint.diagnostics.smoke_tests.methods import run_smoke_test
from pixpoint.methods import METHODS
from pixpoint.methods.base import TrainedMethod
from pixpoint.runners.checkpoints import TrainedModel
from pixpoint.runners.devices import choose_device
from pixpoint.runners.training.loop import Trainer
from pixpoint.runners.training.validation import predict_voxel_labels
from pixpoint.store.ground_truth import GroundTruth

TRAINED = [name for name in METHODS.built_in if issubclass(METHODS.load(name), TrainedMethod)]


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_every_method_learns_the_same_in_bfloat16_through_loaders_as_in_float32(name, smoke_fixture):
    """Accuracy is compared, not labels: after so few steps, a fifth of those can change even in float32 if only the
    starting weights are rounded."""
    device, scene, curves, accuracies = choose_device("auto"), smoke_fixture.scene, [], []
    truth = GroundTruth.read(scene.labels).labels[scene.arrays["raw_index"]]
    for precision, loaders in (("32-true", 0), ("bf16-mixed", 2)):
        method = smoke_fixture.make_method(name, precision=precision, loaders=loaders, steps=12, norm_momentum=0.5)
        trainer = Trainer(method, smoke_fixture.data, 0, device, {})
        list(trainer.steps())
        curves.append(trainer.losses)
        labels = predict_voxel_labels(TrainedModel(method, trainer.model.eval(), {}), scene.unlabelled)[0]
        accuracies.append(np.mean((labels == truth)[scene.view_counts > 0]))
    assert curves[1][0] == pytest.approx(curves[0][0], rel=0.01) and curves[1] == pytest.approx(curves[0], rel=0.1)
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.05)


@pytest.mark.parametrize("name", ["early-fusion", "late-fusion", "dino-fusion"])
def test_no_input_is_rounded(name, make_trainer):
    mixed, received = make_trainer(name, steps=1, precision="bf16-mixed", features=["altitude"]), []
    mixed.model.register_forward_pre_hook(lambda _, inputs: received.extend(tree_leaves(inputs)))
    list(mixed.steps())
    expected = tree_leaves(mixed._batches[0][0])
    torch.testing.assert_close(*([x for x in xs if torch.is_tensor(x)] for xs in (received, expected)), rtol=0, atol=0)


def test_rounded_pixel_coordinates_fail_the_smoke_test(smoke_fixture, monkeypatch):
    forward = Trainer.forward

    def forward_rounded(self, batch):
        crops = [crop._replace(xy=crop.xy.bfloat16().float().clamp(max=319)) for crop in batch.pixels.crops]
        return forward(self, replace(batch, pixels=batch.pixels._replace(crops=crops)))

    monkeypatch.setattr(Trainer, "forward", forward_rounded)
    assert run_smoke_test(smoke_fixture, "early-fusion", torch.device("cpu"), precision="32-true", steps=6).faults


class DtypeRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen |= {value.dtype for value in tree_leaves(result) if torch.is_tensor(value)}
        return result


@pytest.mark.parametrize("name", ["res16unet", "unet", "early-fusion"])
def test_32_true_computes_nothing_in_bfloat16(name, make_trainer, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    for precision in ("32-true", "auto", "bf16-mixed"):
        trainer = make_trainer(name, steps=1, precision=precision, recompute=True)
        with DtypeRecorder() as recorder:
            list(trainer.steps())
        assert (torch.bfloat16 in recorder.seen) == (precision != "32-true")


@pytest.mark.parametrize("precision", ["auto", "bf16-mixed"])
def test_the_first_layer_reads_even_many_features_in_float32(precision, make_trainer, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    trainer, outputs = make_trainer(precision=precision, features=["altitude", "multiscale"]), []
    trainer.model.unet.stem.conv.register_forward_hook(lambda _, __, output: outputs.append(output))
    for forward in (trainer.forward, trainer.model):
        forward(trainer._batches[0][0])
    assert torch.equal(*outputs)
