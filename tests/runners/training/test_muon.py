import copy

import pytest
import torch
from torch import nn

from pixpoint.methods.settings.training import TrainingSettings
from pixpoint.models.sparse.convolution import SparseConv
from pixpoint.runners.training.muon import orthogonalize
from pixpoint.runners.training.optimisation import make_optimizer

SETTINGS = TrainingSettings(optimizer="muon", rate=0.01, weight_decay=0.5)


def run_steps(model, optimizer, step_count):
    """Return the change of each parameter under seeded random gradients."""
    before = copy.deepcopy(model.state_dict())
    generator = torch.Generator().manual_seed(0)
    for _ in range(step_count):
        for parameter in model.parameters():
            parameter.grad = torch.randn(parameter.shape, generator=generator)
        optimizer.step()
    return {name: value - before[name] for name, value in model.state_dict().items()}


@pytest.mark.parametrize("shape", [(32, 864), (864, 32), (48, 48)])
@pytest.mark.parametrize("smallest_value", [0.5, 1e-2, 1e-5])
def test_orthogonalization_equals_the_polynomial_of_the_singular_values(shape, smallest_value):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape, dtype=torch.float64), full_matrices=False)
    values = smallest_value ** torch.linspace(0, 1, min(shape), dtype=torch.float64)
    actual = orthogonalize((left * values @ right).float())
    values /= values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left * values @ right
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_a_zero_gradient_gives_a_zero_update():
    assert not orthogonalize(torch.zeros(24, 30)).any()


def test_linear_weights_match_the_muon_of_torch():
    ours = nn.Linear(64, 32, bias=False)
    reference = copy.deepcopy(ours)
    optimizer = torch.optim.Muon(reference.parameters(), 0.01, 0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    actual = run_steps(ours, make_optimizer(ours, SETTINGS), 4)["weight"]
    expected = run_steps(reference, optimizer, 4)["weight"]
    assert (actual - expected).norm() < 0.05 * expected.norm()  # torch computes in bfloat16


def test_only_wide_weights_outside_the_image_encoder_differ_from_adamw():
    layers = {"sparse": SparseConv("within", 8, 32), "dense": nn.Conv2d(8, 32, 3), "classifier": nn.Linear(32, 5)}
    model = nn.ModuleDict(layers | {"encoder": nn.Linear(32, 32)})
    reference = copy.deepcopy(model)
    actual = run_steps(model, make_optimizer(model, SETTINGS), 2)
    expected = run_steps(reference, make_optimizer(reference, SETTINGS.model_copy(update={"optimizer": "adamw"})), 2)
    assert {name for name in actual if not torch.equal(actual[name], expected[name])} == {
        "sparse.weight",
        "dense.weight",
    }
