"""The error rates and the power of a comparison, on simulated sites. Run with -s to print the documented figures."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from pixpoint.scoring.metrics import select_fixed_classes
from pixpoint.scoring.pairwise_tests import compute_test_weights, run_holm_tests
from pixpoint.scoring.statistics import ALPHA, RegionCounts, Variance, estimate_difference, estimate_score

CLASS_COUNT, SEED_COUNT, FOLD_COUNT = 17, 3, 4
DECLARED_COUNT = 5
SKILL_GAINS = (0.15, 0.3, 0.45, 0.6, 0.8, 1.05, 1.35, 1.75, 2.3)
# Site count, and the standard deviation of the logarithm of a site's size.
LAYOUTS = {"8 equal sites": (8, 0), "8 unequal sites": (8, 1), "11 very unequal sites": (11, 1.5), "16 sites": (16, 1)}


def sample_support(rng, site_count, size_deviation):
    """Return (sites, classes) point counts. Seven classes occur at every site, and six at one to four sites."""
    occurrences = [site_count] * 7 + [round(0.6 * site_count)] * 4 + [1, 1, 2, 2, 3, 4]
    is_present = rng.permuted(np.arange(site_count)[:, None] < occurrences, axis=0)
    sizes = rng.lognormal(0, size_deviation, (site_count, 1)) * rng.lognormal(0, 0.8, is_present.shape)
    return np.round(is_present * sizes * np.geomspace(1e5, 600, CLASS_COUNT))


def simulate_split(rng, support, gains):
    """Return a row per gain in the log-odds of recall. Each row has its own errors by site, class and seed."""
    difficulty = np.linspace(2, -0.5, CLASS_COUNT) + rng.normal(0, 0.7, support.shape)
    rows = []
    for gain in gains:
        site_effect = rng.normal(0, 0.15, (len(support), 1))
        class_effect = rng.normal(0, np.sqrt(0.3**2 + 300 / (support + 300)))  # a small class has few objects
        seed_effect = rng.normal(0, 0.03, (SEED_COUNT, 1, 1)) + rng.normal(0, 0.06, (SEED_COUNT, 1, CLASS_COUNT))
        seed_effect = seed_effect + rng.normal(0, 0.06, (SEED_COUNT, *support.shape))
        correct = support * expit(gain + difficulty + site_effect + class_effect + seed_effect)
        errors = (support - correct).sum(axis=2, keepdims=True)
        predicted = correct + errors * support / support.sum(axis=1, keepdims=True)
        sums = np.stack([correct, np.broadcast_to(support, correct.shape), predicted], axis=2)
        rows.append(RegionCounts(sums, select_fixed_classes(support.T), are_adjacent=False))
    return rows


def simulate_cross_validation(rng, support, gains):
    """Return a nearest-mean classifier per gain in class separation. It learns a class only from the other folds."""
    fold = np.arange(len(support)) % FOLD_COUNT
    weights = np.sqrt(support) * (fold[:, None] != np.arange(FOLD_COUNT)[:, None, None])  # (folds, sites, classes)
    totals = weights.sum(axis=1) + 1e-15
    rows = []
    for gain in gains:
        shifts = rng.normal(size=(*support.shape, CLASS_COUNT)) * np.sqrt(0.2**2 + 30 / (support + 300))[..., None]
        centres = np.eye(CLASS_COUNT) * (1.2 + gain / 2) + shifts
        learned = np.einsum("ksc,scf->kcf", weights, centres) / totals[..., None]
        learned = (learned + rng.normal(0, 0.03, (SEED_COUNT, *learned.shape)))[:, fold]
        distances = (learned**2).sum(axis=-1)[:, :, None] - 2 * centres @ learned.swapaxes(2, 3)
        matrices = support[..., None] * softmax(2 * np.log(totals)[fold, None] - 3 * distances, axis=-1)
        sums = np.stack([np.diagonal(matrices, 0, 2, 3), matrices.sum(axis=3), matrices.sum(axis=2)], axis=2)
        mask = select_fixed_classes(support.T)
        rows.append(RegionCounts(sums, mask, are_adjacent=False, fold_count=FOLD_COUNT))
    return rows


def simulate_trials(simulate, layout, gains, trial_count):
    """Yield the rows of each trial twice: as the leaderboard counts them, and as a comparison weights them."""
    rng = np.random.default_rng(0)
    for _ in range(trial_count):
        support = sample_support(rng, *LAYOUTS[layout])
        rows, weights = simulate(rng, support, gains), compute_test_weights(support)
        yield rows, [row.apply_weights(weights) for row in rows]


def compute_coverage(estimates):
    expected = np.mean([estimate.value for estimate in estimates])
    return np.mean([replace(estimate, value=estimate.value - expected).p_value > ALPHA for estimate in estimates])


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [simulate_split, simulate_cross_validation])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_false_positive_rate_and_coverage(layout, simulate):
    scores, differences, null_families = [], [], []
    for rows, weighted in simulate_trials(simulate, layout, [0.3] + [0] * (DECLARED_COUNT + 1), 1000):
        scores.append(estimate_score(rows[1]))
        differences.append(estimate_difference(*weighted[:2]))
        null_families.append([estimate_difference(row, weighted[1]) for row in weighted[2:]])
    single_rate = np.mean([[estimate.p_value <= ALPHA for estimate in family] for family in null_families])
    results = [run_holm_tests(family, [1e-9] * DECLARED_COUNT) for family in null_families]
    family_rate = np.mean([any(result.verdict != "inconclusive" for result in family) for family in results])
    coverages = compute_coverage(differences), compute_coverage(scores)
    print(f"\n{layout}, {simulate.__name__}: false positives {single_rate:.1%} per test and {family_rate:.1%}", end="")
    print(" per family; coverage {:.1%} of differences and {:.1%} of scores".format(*coverages))
    assert single_rate <= ALPHA and min(coverages) >= 0.93
    assert stats.binomtest(round(family_rate * len(results)), len(results), ALPHA, "greater").pvalue > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_detectable_difference_against_pooled_miou_over_all_pairs(layout):
    """Measures the true leaderboard difference at which the first step of Holm's method has 80% power."""
    site_count, size_deviation = LAYOUTS[layout]

    def estimate_with_plain_jackknife(first, second):
        estimate = estimate_difference(first, second)
        variance, degrees = estimate.spatial_variance
        return replace(estimate, spatial_variance=Variance(variance * (site_count - 1) / site_count, degrees))

    pooled, weighted = [], []
    for rows, weighted_rows in simulate_trials(simulate_split, layout, (0, *SKILL_GAINS), 400):
        pooled.append([estimate_with_plain_jackknife(row, rows[0]) for row in rows[1:]])
        weighted.append([estimate_difference(row, weighted_rows[0]) for row in weighted_rows[1:]])
    true_differences = np.mean([[estimate.value for estimate in trial] for trial in pooled], axis=0)

    def find_detectable_difference(estimates, test_count):
        power = np.mean([[estimate.p_value <= ALPHA / test_count for estimate in trial] for trial in estimates], axis=0)
        return np.interp(0.8, power, true_differences)

    declared = find_detectable_difference(weighted, DECLARED_COUNT)
    same_tests, eight_rows, sixteen_rows = (find_detectable_difference(pooled, n) for n in (DECLARED_COUNT, 28, 120))
    print(f"\n{layout}: {declared:.1f}; pooled {same_tests:.1f}, {eight_rows:.1f} and {sixteen_rows:.1f}")
    assert declared < same_tests and (declared <= sixteen_rows / 2 or not size_deviation)
