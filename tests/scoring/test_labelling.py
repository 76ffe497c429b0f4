"""The estimate, the calibration and the suggestions of `label`."""

import numpy as np
import pytest
from scipy.special import softmax

from pixpoint.scene import NO_LABEL
from pixpoint.scoring.estimate import CheckedPoints, estimate_accuracy, fit_odds_factor, scale_odds
from pixpoint.scoring.held_out import HeldOutPredictions
from pixpoint.scoring.suggestions import suggest_locations


def make_checked_points(counts, sizes):
    """`counts` is (predicted, true)."""
    predicted, truth = (np.repeat(index.ravel(), np.ravel(counts)) for index in np.indices(np.shape(counts)))
    return CheckedPoints(predicted, np.array(sizes)[predicted], truth, predicted, np.full(len(truth), 0.5))


def test_the_estimate_equals_a_worked_example():
    """Group 0 has 900 points, of which 810 are correct. Group 1 has 100, of which 50 are."""
    estimate = estimate_accuracy(make_checked_points([[18, 2], [10, 10]], [900, 100]), 3)
    assert estimate.overall[0] == pytest.approx(86)
    assert estimate.precision[:2, 0] == pytest.approx([90, 50])
    assert estimate.recall[:2, 0] == pytest.approx([100 * 810 / 860, 100 * 50 / 140])
    assert estimate.iou[:2, 0] == pytest.approx([100 * 810 / 950, 100 * 50 / 190])
    assert estimate.miou[0] == pytest.approx(estimate.iou[:2, 0].mean()) and np.isnan(estimate.iou[2, 0])


def test_error_free_sample_of_20_still_has_a_wide_interval():
    estimate = estimate_accuracy(make_checked_points([[20, 0], [0, 20]], [100_000, 100]), 2)
    assert estimate.precision[0] == pytest.approx([100, 88.3, 100], abs=1.5)  # Jeffreys' interval
    assert estimate.recall[1, 1] < 5  # the large group may contain many times the small class's points


def test_points_without_a_true_class_count_as_errors():
    checked = make_checked_points([[10, 10], [0, 20]], [100, 100])
    checked.truth[10:20] = NO_LABEL
    estimate = estimate_accuracy(checked, 2)
    assert estimate.overall[0] == pytest.approx(75) and estimate.precision[:, 0] == pytest.approx([50, 100])
    assert estimate.recall[:, 0] == pytest.approx([100, 100])
    assert scale_odds(checked.confidence, fit_odds_factor(checked)).mean() == pytest.approx(0.75, abs=0.01)


def test_unclassified_points_count_as_false_negatives():
    """Of group 0's 900 points, 405 are correct, 45 wrong and 450 unclassified. Of group 1's 100, 50 are correct."""
    checked = make_checked_points([[18, 2], [10, 10]], [900, 100])
    checked.confidence[:20:2] = 0.4
    estimate = estimate_accuracy(checked, 2, min_confidence=0.5)
    assert estimate.overall[0] == pytest.approx(45.5) and estimate.of_classified[0] == pytest.approx(100 * 455 / 550)
    assert estimate.recall[:, 0] == pytest.approx([100 * 405 / 860, 100 * 50 / 140])


def test_intervals_contain_the_true_values():
    rng = np.random.default_rng(0)
    probabilities = np.array([[0.93, 0.05, 0.02], [0.2, 0.75, 0.05], [0.3, 0.1, 0.6]])
    sizes = np.array([80_000, 15_000, 5000])
    points = probabilities * sizes[:, None]
    iou = 100 * np.diag(points) / (points.sum(axis=0) + points.sum(axis=1) - np.diag(points))
    expected = np.append(iou, 100 * np.trace(points) / sizes.sum())
    is_covered = []
    for _ in range(150):
        counts = [rng.multinomial(count, row) for count, row in zip((100, 35, 25), probabilities, strict=True)]
        estimate = estimate_accuracy(make_checked_points(counts, sizes), 3)
        _, low, high = np.vstack([estimate.iou, estimate.overall]).T
        is_covered.append((low <= expected) & (expected <= high))
    assert (np.mean(is_covered, axis=0) > 0.9).all() and np.mean(is_covered) < 0.99


def test_checked_points_calibrate_confidence_to_accuracy():
    checked = make_checked_points([[180, 20], [100, 100]], [900, 100])
    assert scale_odds(np.array([0.5, 0, 1]), fit_odds_factor(checked)) == pytest.approx([0.86, 0, 1], abs=0.002)


def test_temperature_corrects_overconfidence_with_class_balanced_labels():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(60_000, 3)) + (2, 0, -1)
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    rows = np.concatenate([np.flatnonzero(truth == label)[:4000] for label in range(3)])
    held_out = HeldOutPredictions(softmax(3 * logits[rows], axis=1), truth[rows], np.ones(len(rows)))
    assert held_out.temperature(np.bincount(truth) / len(truth)) == pytest.approx(3, rel=0.07)
    assert held_out.temperature(np.ones(3)) > 3.5


def test_suggested_locations_are_separated_uncertain_and_include_a_rare_class():
    xyz = np.random.default_rng(0).uniform(0, 100, (20_000, 3)) * (1, 1, 0)
    is_uncertain, is_rare = (np.linalg.norm(xyz - (x, 50, 0), axis=1) < radius for x, radius in ((20, 12), (80, 2)))
    confidence = np.where(is_uncertain, 0.4, np.where(is_rare, 0.8, 0.99))
    rows = [
        suggestion.row
        for suggestion in suggest_locations(xyz, is_rare.astype(np.uint8), confidence, np.ones(len(xyz)), 1.5, 4)
    ]
    assert is_rare[rows].sum() == 1 and is_uncertain[rows].sum() == 3
    assert np.sort(np.linalg.norm(xyz[rows, None] - xyz[rows], axis=2))[:, 1].min() > 6
