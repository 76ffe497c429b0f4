"""The accuracy of a whole survey, from a stratified random sample of checked points.

The estimator is the stratified one that land-cover maps are assessed with (Olofsson et al., 2014). Its usual intervals
collapse for a stratum without errors, so these come from a Bayesian bootstrap with a pseudo-count of 1 per stratum.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from pixpoint.scene import NO_LABEL

MIN_POINTS_PER_STRATUM = 2
_BOOTSTRAP_SAMPLE_COUNT = 2000
_CONFIDENCE_LEVEL = 0.95
_MAX_ODDS_FACTOR = 100
_LEVEL_COUNT = 256  # a run stores confidence in one byte


@dataclass(frozen=True)
class CheckedPoints:
    """A row per checked point."""

    group: np.ndarray  # the stratum: points that had one predicted class when they were drawn
    group_points: np.ndarray  # the size of that stratum
    truth: np.ndarray  # NO_LABEL: of none of the classes, so any prediction is wrong
    predicted: np.ndarray
    confidence: np.ndarray


@dataclass(frozen=True)
class SiteAccuracy:
    """In percent. The last axis holds the estimate and the ends of its 95% interval; NaN where there is none."""

    points: int  # that were checked
    overall: np.ndarray  # (3,) of all points; an unclassified one is not correct
    of_classified: np.ndarray  # (3,) of the points that reach `min_confidence`
    miou: np.ndarray  # (3,) over the classes that are predicted or found
    precision: np.ndarray  # (classes, 3)
    recall: np.ndarray
    iou: np.ndarray


def estimate_accuracy(checked: CheckedPoints, class_count: int, min_confidence: float = 0) -> SiteAccuracy:
    rng = np.random.default_rng(0)
    # True positives, true points and predicted points per class. Row 0 is the estimate.
    sums = np.zeros((3, 1 + _BOOTSTRAP_SAMPLE_COUNT, class_count))
    delivered = np.where(checked.confidence < min_confidence, NO_LABEL, checked.predicted)
    total = 0.0
    for group in np.unique(checked.group):
        is_member = checked.group == group
        count = np.count_nonzero(is_member)
        truth = np.concatenate([checked.truth[is_member], np.arange(class_count)])
        majority_class = np.bincount(checked.predicted[is_member]).argmax()
        predicted = np.concatenate([delivered[is_member], np.full(class_count, majority_class)])
        observed = np.concatenate([np.ones(count), np.zeros(class_count)])
        prior = np.concatenate([np.zeros(count), np.full(class_count, 0.5 / (class_count - 1))])
        prior[count + majority_class] = 0.5
        fractions = np.vstack([observed / count, rng.dirichlet(observed + prior, _BOOTSTRAP_SAMPLE_COUNT)])
        points = checked.group_points[is_member][0] * fractions
        total += checked.group_points[is_member][0]
        is_true = truth[:, None] == np.arange(class_count)
        is_predicted = predicted[:, None] == np.arange(class_count)
        sums += [points @ (is_true & is_predicted), points @ is_true, points @ is_predicted]
    correct, true, predicted = sums
    present = true[0] + predicted[0] > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        iou = correct / (true + predicted - correct)
        return SiteAccuracy(
            points=len(checked.group),
            overall=_compute_interval(correct.sum(axis=1) / total),
            of_classified=_compute_interval(correct.sum(axis=1) / predicted.sum(axis=1)),
            miou=_compute_interval(np.nan_to_num(iou[:, present]).sum(axis=1) / present.sum()),
            precision=_compute_interval(correct / predicted),
            recall=_compute_interval(correct / true),
            iou=_compute_interval(iou),
        )


def fit_odds_factor(checked: CheckedPoints) -> float:
    """Return the factor for `scale_odds` that makes the mean confidence equal the estimated accuracy."""
    weights = checked.group_points / np.bincount(checked.group)[checked.group]
    accuracy = float(np.average(checked.truth == checked.predicted, weights=weights))
    return _solve_odds_factor(checked.confidence, weights, accuracy, len(weights))


def fit_histogram_odds_factor(counts: np.ndarray) -> float:
    """Return the factor for `calibrate_confidence`, from (2, 256) wrong and correct points per level of confidence."""
    point_count = int(counts.sum())
    confidence = calibrate_confidence(np.linspace(0, 1, _LEVEL_COUNT), 1)
    return _solve_odds_factor(confidence, counts.sum(axis=0), counts[1].sum() / point_count, point_count)


def calibrate_confidence(confidence: np.ndarray, factor: float) -> np.ndarray:
    """Scale the odds, after moving `confidence` half a level away from 0 and 1, which no factor would change."""
    return scale_odds(((_LEVEL_COUNT - 1) * confidence + 0.5) / _LEVEL_COUNT, factor)


def _solve_odds_factor(confidence: np.ndarray, weights: np.ndarray, accuracy: float, point_count: int) -> float:
    smoothed_accuracy = (point_count * accuracy + 0.5) / (point_count + 1)

    def compute_excess(factor: float) -> float:
        return float(np.average(scale_odds(confidence, factor), weights=weights) - smoothed_accuracy)

    if compute_excess(_MAX_ODDS_FACTOR) < 0:
        return _MAX_ODDS_FACTOR
    return (
        1 / _MAX_ODDS_FACTOR
        if compute_excess(1 / _MAX_ODDS_FACTOR) > 0
        else brentq(compute_excess, 1 / _MAX_ODDS_FACTOR, _MAX_ODDS_FACTOR)
    )


def scale_odds(confidence: np.ndarray, factor: float) -> np.ndarray:
    return factor * confidence / (factor * confidence + (1 - confidence))


def _compute_interval(fractions: np.ndarray) -> np.ndarray:
    """Row 0 is the estimate. The interval is extended to it, since it lies outside if a stratum has no error."""
    low, high = np.quantile(
        np.nan_to_num(fractions[1:]), [(1 - _CONFIDENCE_LEVEL) / 2, (1 + _CONFIDENCE_LEVEL) / 2], axis=0
    )
    return 100 * np.stack([fractions[0], np.minimum(low, fractions[0]), np.maximum(high, fractions[0])], axis=-1)
