import numpy as np
import pytest
import torch
from torch.nn import functional

from pixpoint.models import losses
from pixpoint.scene import NO_LABEL


def compute_reference_lovasz(probabilities, labels):
    """The Lovász extension of 1 - IoU, from sets."""
    terms = []
    for label in labels.unique().tolist():
        true_rows = {row for row in range(len(labels)) if labels[row] == label}
        errors = ((labels == label).double() - probabilities[:, label]).abs()
        error_rows, previous_loss, total = set(), 0.0, 0.0
        for row in errors.argsort(descending=True).tolist():
            error_rows.add(row)
            loss = 1 - len(true_rows - error_rows) / len(true_rows | error_rows)
            total, previous_loss = total + errors[row] * (loss - previous_loss), loss
        terms.append(total)
    return sum(terms) / len(terms)


@pytest.mark.parametrize("count", [1, 2, 60])
def test_lovasz_follows_its_definition_in_value_and_gradient(count):
    torch.manual_seed(count)
    logits, labels = torch.randn(count, 5, dtype=torch.float64, requires_grad=True), torch.randint(4, (count,))
    actual = [
        loss_function(logits.softmax(1), labels) for loss_function in (losses.lovasz_softmax, compute_reference_lovasz)
    ]
    torch.testing.assert_close(*actual)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits) for value in actual))


def test_lovasz_of_hard_predictions_is_one_minus_the_mean_iou():
    labels, predicted = torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 0, 1, 1, 3, 2])
    actual = losses.lovasz_softmax(functional.one_hot(predicted).float(), labels)
    assert actual.item() == pytest.approx(1 - (2 / 3 + 1 / 3 + 1) / 3)


def test_the_sum_with_cross_entropy_takes_pixels_and_skips_unlabelled_ones():
    torch.manual_seed(0)
    logits, labels, weights = torch.randn(2, 3, 4, 5), torch.randint(3, (2, 4, 5)), torch.tensor([1.0, 2, 5])
    labels[0, :2] = NO_LABEL
    is_labelled = labels != NO_LABEL
    expected = functional.cross_entropy(logits, labels, weights, ignore_index=NO_LABEL)
    expected += compute_reference_lovasz(logits.movedim(1, -1)[is_labelled].softmax(1), labels[is_labelled])
    assert losses.cross_entropy_and_lovasz(logits, labels.byte(), weights).item() == pytest.approx(expected.item())


def test_ohem_keeps_a_sixteenth_by_default_whatever_the_size_of_a_batch():
    margins = torch.linspace(3, 6, 160)
    logits, labels = torch.stack([margins, torch.zeros(160)], dim=1), torch.zeros(160, dtype=torch.uint8)
    expected = functional.softplus(-margins[:10]).mean()
    torch.testing.assert_close(losses.ohem_cross_entropy(logits, labels, 0.7, None), expected)


def test_power_weights():
    weights = losses.compute_power_weights(np.array([899_999, 100_000, 1, 0]), 0.5)
    assert weights == pytest.approx([0.9**-0.5, 10**0.5, 100, 0], rel=1e-5)
