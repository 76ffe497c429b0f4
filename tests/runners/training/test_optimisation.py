from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from pixpoint.errors import InputError
from pixpoint.methods.settings.components import LOSSES
from pixpoint.methods.settings.training import TrainingSettings
from pixpoint.runners.checkpoints import TrainedModel, load_trained_model, save_trained_model
from pixpoint.runners.training.distributed import train_in_processes
from pixpoint.runners.training.optimisation import iterate_learning_rates
from pixpoint.scene import NO_LABEL


def compute_rates(**values):
    settings = TrainingSettings(**values)
    return np.array(list(islice(iterate_learning_rates(settings), settings.steps)))


def test_schedules_follow_their_formulas():
    stepped = compute_rates(steps=60, rate=0.1, schedule="step", warmup=0)
    assert stepped[[0, 29, 30, 49, 50]] == pytest.approx([0.1, 0.1, 0.01, 0.01, 0.001])
    progress = np.arange(400) / 400
    for name, decay in {"polynomial": (1 - progress) ** 0.9, "cosine": (1 + np.cos(np.pi * progress)) / 2}.items():
        expected = 1e-4 + (0.005 - 1e-4) * decay * np.minimum(progress / 0.1, 1)
        assert compute_rates(steps=400, rate=0.005, final_rate=1e-4, schedule=name, warmup=0.1) == pytest.approx(
            expected
        )


def test_one_cycle_rises_from_a_tenth_and_ends_at_the_final_rate():
    rates = compute_rates(steps=100, rate=1, schedule="one-cycle", warmup=0.3, final_rate=0.01)
    assert rates[[0, 29, 64, 99]] == pytest.approx([0.109, 1, 0.505, 0.01], abs=1e-4) and rates.argmax() == 29


@pytest.mark.parametrize("name", ["cosine", "polynomial", "step", "one-cycle"])
def test_every_schedule_accepts_any_step_count(name):
    for steps in (1, 2, 3, 20):
        for warmup in (0, 0.05, 0.5, 0.99):
            rates = compute_rates(steps=steps, rate=1, schedule=name, warmup=warmup)
            assert len(rates) == steps and ((rates >= 0) & (rates <= 1 + 1e-9)).all()


def test_the_model_is_the_mean_of_its_last_steps_even_if_resumed_among_them(make_trainer, tmp_path):
    plain = make_trainer(steps=6)
    states = [{name: value.clone() for name, value in plain.model.state_dict().items()} for _ in plain.steps()]
    first, second = (make_trainer(steps=6, weight_averaging=0.5) for _ in range(2))
    list(islice(first.steps(), 5))
    first._save(tmp_path / "resume")
    second.fit("", tmp_path / "resume", tmp_path)
    assert second.losses == plain.losses
    for name, value in second.model.state_dict().items():
        if value.is_floating_point():
            torch.testing.assert_close(value, sum(state[name] for state in states[3:]) / 3)


def test_gradients_are_clipped(make_trainer):
    clipped = make_trainer(steps=1, optimizer="sgd", rate=1, warmup=0, weight_decay=0, max_gradient_norm=0.01)
    before = nn.utils.parameters_to_vector(clipped.model.parameters()).detach()
    list(clipped.steps())
    after = nn.utils.parameters_to_vector(clipped.model.parameters()).detach()
    assert (after - before).norm() == pytest.approx(0.01, rel=0.01)


def test_losses_differ_and_accept_a_batch_without_labels(make_trainer):
    losses = []
    for changes in (
        *({"loss": name} for name in ("ce", "weighted", "lovasz", "weighted-lovasz")),
        *({"loss": name, "rare_weight": 0.5} for name in ("ce", "lovasz")),
        *({"loss": "ohem", "ohem_threshold": 0.3, "rare_weight": weight} for weight in (0, 0.5)),
    ):
        trainer = make_trainer(steps=1, **changes)
        list(trainer.steps())
        losses += trainer.losses
        unlabelled_loss = trainer._batches.method.compute_segmentation_loss(
            torch.ones(5, 3, requires_grad=True), torch.full((5,), NO_LABEL)
        )
        unlabelled_loss.backward()
        assert unlabelled_loss == 0
    assert np.diff(np.sort(losses)).min() > 1e-4


def register_custom_loss(smoke_fixture, monkeypatch):
    counts = smoke_fixture.data.counts("voxel").tolist()

    class Doubled(nn.Module):  # as in a notebook: no other process could import it
        def __init__(self, class_counts):
            super().__init__()
            assert class_counts.tolist() == counts

        def forward(self, logits, labels):
            return 2 * nn.functional.cross_entropy(logits, labels)

    monkeypatch.setitem(LOSSES.added, "Doubled", Doubled)
    return "Doubled"


def test_a_users_loss_trains_and_its_model_opens_without_it(make_trainer, smoke_fixture, monkeypatch, tmp_path):
    monkeypatch.setitem(LOSSES.added, "CrossEntropyLoss", nn.CrossEntropyLoss)
    trainers = [
        make_trainer(steps=1, loss=name)
        for name in ("ce", "CrossEntropyLoss", register_custom_loss(smoke_fixture, monkeypatch))
    ]
    for trainer in trainers:
        list(trainer.steps())
    assert [trainer.losses[0] / trainers[0].losses[0] for trainer in trainers] == pytest.approx([1, 1, 2])
    save_trained_model(tmp_path, "res16unet", TrainedModel(trainer._batches.method, trainer.model, {}), {})
    monkeypatch.undo()
    torch.testing.assert_close(
        load_trained_model(tmp_path, torch.device("cpu")).model.state_dict(), trainer.model.state_dict()
    )
    with pytest.raises(InputError, match="Did you mean 'lovasz'"):
        make_trainer(loss="lovas")


@pytest.mark.slow
def test_a_users_loss_loaders_and_validation_work_in_several_processes(
    make_trainer, smoke_fixture, monkeypatch, tmp_path
):
    changes = {"steps": 2, "validate_every": 1, "loss": register_custom_loss(smoke_fixture, monkeypatch)}
    method = make_trainer(devices=2, loaders=1, **changes)._batches.method
    paths = tmp_path / "resume", tmp_path
    train_in_processes(
        method, smoke_fixture.data, 0, torch.device("cpu"), {}, "", *paths, held_out=[smoke_fixture.scene]
    )
    resumed, single_process = make_trainer(**changes), make_trainer(accumulate=2, **changes)
    resumed.fit("", *paths)
    list(single_process.steps())
    assert resumed.losses == pytest.approx(single_process.losses, rel=0.01)
    assert [point["step"] for point in resumed.get_training_record()["validation"]] == [1, 2]
