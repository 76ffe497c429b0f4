"""The code that overlaps transfers with GPU computation, enabled on the CPU."""

import weakref
from contextlib import closing, nullcontext
from itertools import islice
from unittest.mock import Mock

import pytest
import torch

from pixpoint.models import synchronization
from pixpoint.runners.training.transfers import send_batches


@pytest.fixture
def delay_losses(monkeypatch):
    return lambda: monkeypatch.setattr(synchronization, "ASYNCHRONOUS_DEVICES", ("cpu",))


def test_delayed_losses_are_complete_in_a_checkpoint_and_at_the_end(make_trainer, delay_losses, tmp_path):
    uninterrupted, first, second = (make_trainer(steps=4, accumulate=2) for _ in range(3))
    list(uninterrupted.steps())
    delay_losses()
    with closing(first.steps()) as steps:
        list(islice(steps, 2))
    assert len(first._pending) == 1 and first.step_count == 2
    first._save(tmp_path / "resume")
    second.fit("", tmp_path / "resume", tmp_path)
    assert second.get_training_record()["losses"] == uninterrupted.losses
    torch.testing.assert_close(second.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0)


def test_a_delayed_loss_that_is_not_finite_prevents_the_checkpoint(make_trainer, delay_losses, tmp_path):
    delay_losses()
    diverged = make_trainer(steps=4)
    diverged.model.head.bias.data[:] = torch.nan
    with closing(diverged.steps()) as steps, pytest.raises(FloatingPointError, match="nan at step 1"):
        next(steps)
        diverged._save(tmp_path / "resume")
    assert not (tmp_path / "resume").exists()


def test_a_batch_is_freed_only_after_the_device_has_finished_with_it(monkeypatch):
    references, alive_when_finished = [], []

    def record_event():
        reference = references[-1]
        return Mock(synchronize=lambda: alive_when_finished.append(reference() is not None))

    stream = Mock(record_event=record_event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    monkeypatch.setattr(torch.cuda, "Stream", Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for batch in send_batches([torch.zeros(3)] * 5, torch.device("meta")):
        references.append(weakref.ref(batch))
        assert batch.is_meta and stream.wait_stream.call_count == len(references)
        assert sum(reference() is not None for reference in references) <= 2
    assert alive_when_finished == [True] * 4 and stream.synchronize.called
