import pytest
import torch

from pixpoint.diagnostics.smoke_tests import kernels
from pixpoint.errors import InputError
from pixpoint.methods import METHODS
from pixpoint.methods.base import TrainedMethod
from pixpoint.models.sparse.blocked_path import Blocked
from pixpoint.models.sparse.pair_products import Portable
from pixpoint.workflows.doctor import doctor


@pytest.mark.slow
def test_every_trained_method_passes_with_no_download(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    diagnosis = doctor(precision="bf16-mixed")
    assert diagnosis.passed, str(diagnosis)
    trained = [name for name in METHODS.built_in if issubclass(METHODS.load(name), TrainedMethod)]
    assert [trial.title for trial in diagnosis.trials][: len(trained)] == trained
    assert ("Fused, bfloat16" if torch.cuda.is_available() else "Blocked, bfloat16") in diagnosis.kernels_run


def test_a_wrong_kernel_and_a_crash_are_named(monkeypatch):
    def compute_halved_gradients(*arguments):
        feature_gradient, weight_gradient = Portable.compute_gradients(*arguments)
        return feature_gradient / 2, weight_gradient

    def raise_kernel_error(*_):
        raise RuntimeError("no kernel image is available")

    two_methods = {name: METHODS.built_in[name] for name in ("res16unet", "unet")}
    monkeypatch.setitem(vars(METHODS), "built_in", two_methods)
    monkeypatch.setattr(kernels, "SIDE", 20)
    monkeypatch.setattr(Blocked, "compute_gradients", compute_halved_gradients)
    monkeypatch.setattr(METHODS.load("unet"), "build", raise_kernel_error)
    diagnosis = doctor("cpu", "bf16-mixed")
    assert not diagnosis.passed
    assert "res16unet: its gradients are" in str(diagnosis) and "no kernel image" in str(diagnosis)


def test_bad_options_are_refused():
    with pytest.raises(InputError, match="expected auto, cpu"):
        doctor("tpu")
    with pytest.raises(InputError, match="bf16-mixed"):
        doctor(precision="half")
