"""The code that only a GPU selects, to avoid waiting for it, gives the CPU's results."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pixpoint.methods import METHODS
from pixpoint.methods.base import TrainedMethod
from pixpoint.models import losses, precision, synchronization
from pixpoint.runners.checkpoints import TrainedModel, compute_data_profile
from pixpoint.runners.training.validation import predict_voxel_labels
from pixpoint.scene import NO_LABEL

TRAINED = [name for name in METHODS.built_in if issubclass(METHODS.load(name), TrainedMethod)]
LOSSES = {
    "ce": losses.cross_entropy,
    "lovasz": losses.cross_entropy_and_lovasz,
    "ohem": partial(losses.ohem_cross_entropy, threshold=0.01, keep=None),
    "ohem, more kept than labelled": partial(losses.ohem_cross_entropy, threshold=0.01, keep=150),
}


class SynchronizationRecorder(TorchDispatchMode):
    """Records the operators whose result, or its shape, the host can know only by reading a tensor's values."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        reads_values = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(operator.tags)
        if operator is torch.ops.aten.index.Tensor:
            reads_values = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        if reads_values:
            self.operators.add(operator)
        return operator(*arguments, **(options or {}))


def select_gpu_code(monkeypatch):
    monkeypatch.setattr(synchronization, "ASYNCHRONOUS_DEVICES", ("cpu",))


@pytest.mark.parametrize("labelled_fraction", [0, 0.5, 1])
@pytest.mark.parametrize("weights", [None, torch.tensor([1.0, 2, 0, 5, 0])])
@pytest.mark.parametrize("name", LOSSES)
def test_masked_losses_equal_those_of_the_labelled_rows(name, weights, labelled_fraction, monkeypatch):
    torch.manual_seed(0)
    logits = torch.randn(200, 5, requires_grad=True)
    labels = torch.tensor([0, 1, 3])[torch.randint(3, (200,))].where(torch.rand(200) < labelled_fraction, NO_LABEL)
    with SynchronizationRecorder() as on_cpu:
        expected = LOSSES[name](logits, labels.byte(), weights=weights)
    select_gpu_code(monkeypatch)
    with SynchronizationRecorder() as on_gpu:
        actual = LOSSES[name](logits, labels.byte(), weights=weights)
    assert on_cpu.operators and not on_gpu.operators
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (actual, expected)))


@pytest.mark.parametrize("name", TRAINED)
def test_a_step_reads_no_tensor_on_the_host(name, make_trainer, monkeypatch):
    loss = "ce" if METHODS.load(name).class_count_unit == "pixel" else "lovasz"
    trainer = make_trainer(name, loss=loss, backbone_dropout=0.5)
    method = trainer._batches.method
    inputs, labels = trainer._batches[0]
    for parameter in trainer.model.parameters():  # some last layers start at zero
        parameter.data += 0.01 * torch.randn_like(parameter)
    torch.manual_seed(0)
    expected = method.compute_losses(trainer.model, inputs, labels)  # builds the kernel maps, as the copy stream does
    select_gpu_code(monkeypatch)
    torch.manual_seed(0)
    with SynchronizationRecorder() as recorder:
        actual = method.compute_losses(trainer.model, inputs, labels)
        sum(actual.values()).backward()
    assert not recorder.operators
    torch.testing.assert_close(actual, expected)


@torch.no_grad()
def test_batched_windows_equal_single_windows(smoke_fixture, monkeypatch):
    method = smoke_fixture.make_method("deeplabv3plus", window=48, mirror=True)
    model, batch_sizes = method.build().eval(), []
    model.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))
    expected = method.segment_image(model, smoke_fixture.scene.unlabelled, 0)
    window_count = len(batch_sizes) // 2
    select_gpu_code(monkeypatch)
    torch.testing.assert_close(method.segment_image(model, smoke_fixture.scene.unlabelled, 0), expected)
    assert window_count > 1 and batch_sizes == [1] * 2 * window_count + [window_count] * 2


@pytest.mark.parametrize("name", ["deeplabv3plus", "point-transformer", "early-fusion", "late-fusion", "dino-fusion"])
def test_mixed_precision_predicts_nearly_the_same_labels(name, smoke_fixture, make_trainer):
    trainer = make_trainer(name, steps=10)
    list(trainer.steps())
    method, dtypes = trainer._batches.method, set()
    for module in trainer.model.modules():
        module.register_forward_hook(lambda _, __, output: dtypes.add(getattr(output, "dtype", None)))
    trained = TrainedModel(method, trainer.model.eval(), compute_data_profile([smoke_fixture.scene]))
    expected = predict_voxel_labels(trained, smoke_fixture.scene.unlabelled)[0]
    assert torch.bfloat16 not in dtypes
    mixed = type(method)(method.settings.model_copy(update={"prediction_precision": "bf16-mixed"}), method.context)
    actual = predict_voxel_labels(replace(trained, method=mixed), smoke_fixture.scene.unlabelled)[0]
    assert torch.bfloat16 in dtypes and np.mean(actual == expected) > 0.98


def test_auto_predicts_in_float32_on_a_cpu_with_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    with precision.set_prediction_precision("auto", torch.nn.Linear(1, 1)):
        assert not precision.is_selective_bfloat16_enabled() and not torch.is_autocast_enabled("cpu")
