"""Run with -s to print the documented figures."""

import numpy as np
import pytest
from scipy import stats
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from pixpoint.scoring.metrics import compute_miou
from pixpoint.scoring.pairwise_tests import PairwiseTestResult, compute_test_weights, run_holm_tests
from pixpoint.scoring.regions import assign_regions
from pixpoint.scoring.statistics import (
    Estimate,
    RegionCounts,
    Variance,
    estimate_difference,
    estimate_score,
    sum_by_region,
)
from tests.scoring.test_power import compute_coverage

CLASS_COUNT, SHAPE, TRIAL_COUNT = 6, (24, 8), 1000
LOCATIONS = np.column_stack([np.zeros((np.prod(SHAPE), 2), int), np.indices(SHAPE).reshape(2, -1).T])
REGION_INDEX = assign_regions(LOCATIONS, np.ones(len(LOCATIONS)))
# Standard deviations of the log-odds of recall: between seeds, between blocks, and between the rare class's objects.
SCENARIOS = {"seed noise": (0.3, 0.05, 0.05), "correlated blocks": (0.02, 0.6, 0.05), "rare class": (0.02, 0.05, 1.5)}


def simulate_site(rng, scenario, seed_count, skills):
    """Return a row per skill on one site. Each row has its own spatially correlated errors."""
    seed_noise, block_noise, object_noise = SCENARIOS[scenario]
    block_count = len(LOCATIONS)
    support = np.tile([4000.0, 3000, 2000, 1000, 500, 300], (block_count, 1))
    if scenario == "rare class":
        support[:, -1] = np.bincount(rng.integers(block_count, size=8), rng.lognormal(5, 0.5, 8), block_count)

    def sample_field():
        smooth = gaussian_filter(rng.normal(size=np.add(SHAPE, 8)), 1)[4:-4, 4:-4].reshape(-1, 1)
        objects = rng.normal(size=(block_count, 1)) * (np.arange(CLASS_COUNT) == 5)
        return block_noise * smooth * 3.5 + object_noise * objects

    shared_field, rows = sample_field(), []
    membership = np.eye(REGION_INDEX.max() + 1)[REGION_INDEX]
    for skill in skills:
        logits = skill + 0.7 * (shared_field + sample_field()) + seed_noise * rng.normal(size=(seed_count, 1, 1))
        correct = support * expit(logits)
        predicted = correct + (support - correct).sum(axis=2, keepdims=True) * support / support.sum(
            axis=1, keepdims=True
        )
        blocks = np.stack([correct, np.broadcast_to(support, correct.shape), predicted], axis=2)
        rows.append(RegionCounts(np.einsum("sbkc,br->srkc", blocks, membership, optimize=True), np.ones(6, bool)))
    return rows


@pytest.mark.parametrize("seed_count", [3, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_false_positive_rate_and_coverage_within_one_site(scenario, seed_count):
    rng = np.random.default_rng(0)
    scores, differences, null_p_values = [], [], []
    for _ in range(TRIAL_COUNT):
        rows = simulate_site(rng, scenario, seed_count, (1, 1, 1, 1.25))
        scores.append(estimate_score(rows[0]))
        weights = compute_test_weights(rows[0].sums[0, :, 1])
        rows = [row.apply_weights(weights) for row in rows]
        differences.append(estimate_difference(rows[3], rows[0]))
        null_p_values.append([estimate_difference(rows[a], rows[b]).p_value for a, b in ((0, 1), (0, 2), (1, 2))])
    false_rate, family_rate = np.mean(np.less(null_p_values, 0.05)), np.mean(np.min(null_p_values, axis=1) < 0.05 / 3)
    coverages = compute_coverage(scores), compute_coverage(differences)
    power = np.mean([difference.p_value <= 0.05 for difference in differences])
    print(f"\n{scenario}, {seed_count} seeds: false positives {false_rate:.1%} and {family_rate:.1%}; ", end="")
    print("coverage {:.1%} of scores and {:.1%} of differences; power {:.0%}".format(*coverages, power))
    assert min(coverages) >= 0.93 and max(coverages) <= 0.99
    assert false_rate <= 0.05 and family_rate <= 0.05 and power > 2 * false_rate


def make_counts(recalls, models=()):
    """`recalls` is (seeds, classes). Ten equal regions without false positives, so IoU equals recall."""
    correct = np.array(recalls, float)[:, None].repeat(10, axis=1)
    sums = np.stack([correct, np.full_like(correct, 100), correct], axis=2)
    return RegionCounts(sums, np.ones(correct.shape[2], bool), models)


def run_test(first, second, margin=0.1):
    return run_holm_tests([estimate_difference(first, second)], [margin])[0]


def test_estimates_without_spatial_variance_equal_the_t_tests():
    a, b = [[60], [62], [67]], [[50], [51.5], [57.5]]
    expected = stats.ttest_1samp(np.ravel(a), 0).confidence_interval()
    assert estimate_score(make_counts(a)).compute_interval() == pytest.approx(tuple(expected))
    models, other_models = ([frozenset({f"{method}{seed}"}) for seed in range(3)] for method in "ab")
    welch, paired = stats.ttest_ind(a, b, equal_var=False).pvalue[0], stats.ttest_rel(a, b).pvalue[0]
    assert estimate_difference(make_counts(a, models), make_counts(b, other_models)).p_value == pytest.approx(welch)
    assert estimate_difference(make_counts(a, models), make_counts(b, models)).p_value == pytest.approx(paired)


def test_jackknife_equals_rescoring_without_each_region():
    matrices, region_index = np.random.default_rng(0).integers(1, 99, (12, 3, 4)).astype(float), np.arange(12) // 2
    scores = RegionCounts(sum_by_region(matrices, region_index, 6)[None], np.ones(3, bool)).compute_scores()[0]
    assert scores == pytest.approx([compute_miou(matrices[region_index != n].sum(axis=0)) for n in range(-1, 6)])


def test_weights_drop_classes_of_few_sites_and_cap_large_sites():
    columns = {
        "everywhere": [1000, 2000, 3000, 4000, 5000, 6000, 7000, 90_000],
        "half of the sites": [0, 0, 0, 50, 500, 500, 500, 2000],
        "three sites": [0, 0, 0, 0, 99, 9000, 9000, 9000],
        "small but even": [20] * 8,
        "under 100 points": [10] * 8,
    }
    weights = compute_test_weights(np.transpose(list(columns.values())).astype(float))
    assert weights[:, 0] == pytest.approx([1, 1, 1, 1, 0.9, 0.75, 4.5 / 7, 0.05])
    assert weights[:, 1:].T.tolist() == [[1] * 7 + [0.25], [0] * 8, [1] * 8, [0] * 8]
    assert compute_test_weights(500 * np.eye(6)).all()  # no class passes the rule, so all are tested


def test_one_seed_or_few_regions_are_inconclusive():
    one_seed = run_test(make_counts([[90]]), make_counts([[10], [11]]))
    assert one_seed.verdict == "inconclusive" and one_seed.find_sample_sizes(10) == [(None, 2)]
    first, second = (RegionCounts(make_counts([[n], [n + 1]]).sums[:, :4], np.ones(1, bool)) for n in (90, 10))
    assert run_test(first, second).verdict == "inconclusive"
    assert run_test(first, second).find_sample_sizes(4) == [(5, None)]


@pytest.mark.parametrize(
    ("difference", "expected"),
    [(3, "better"), (-3, "worse"), (0.2, "equivalent"), (1.2, "equivalent"), (1.8, "better")],
)
def test_result_follows_interval_and_margin(difference, expected):
    assert PairwiseTestResult(Estimate(difference, Variance(0.04, 9)), 2, 0).verdict == expected
    assert PairwiseTestResult(Estimate(difference, Variance(4, 9)), 2, 1).verdict == "inconclusive"


def test_sample_sizes_equal_those_of_the_t_tests():
    result = run_test(make_counts([[59], [61], [63]]), make_counts([[57], [59], [61]]))
    seed_count = min(n for n in range(4, 99) if stats.ttest_ind_from_stats(2, 2, n, 0, 2, n).pvalue < 0.05)
    assert result.find_sample_sizes(10) == [(None, seed_count)]
    site_count = min(n for n in range(8, 999) if 2 * stats.t.sf((n / 8) ** 0.5, 7 * n / 8) < 0.05)
    spatial = Estimate(3, Variance(9, 7), (Variance(1e-9, 2),))
    assert PairwiseTestResult(spatial, 0.1, 1).find_sample_sizes(8) == [(site_count, None)]


def test_holm_on_worked_values_and_intervals_agree_with_p_values():
    estimates = [Estimate(stats.t.isf(p / 2, 7), Variance(1, 7)) for p in (0.01, 0.04, 0.03, 0.005)] + [Estimate(9)]
    results = run_holm_tests(estimates, [0.1] * 5)
    assert [result.p_value for result in results] == pytest.approx([0.03, 0.06, 0.06, 0.02, np.nan], nan_ok=True)
    assert [result.interval[0] > 0 for result in results] == [True, False, False, True, False]


@pytest.mark.parametrize("seed", range(10))
def test_regions_are_whole_sites_or_disjoint_boxes(seed):
    rng = np.random.default_rng(seed)
    point_counts, locations = rng.lognormal(0, 1, len(LOCATIONS)), LOCATIONS.copy()
    region_index = assign_regions(locations, point_counts)
    assert 8 <= region_index.max() + 1 <= 10
    for index in range(region_index.max() + 1):
        blocks = locations[region_index == index]
        assert ((blocks.min(axis=0) <= locations) & (blocks.max(axis=0) >= locations)).all(axis=1).sum() == len(blocks)
    locations[:, 0] = rng.integers(6, size=len(locations))
    assert (assign_regions(locations, point_counts) == locations[:, 0]).all()
