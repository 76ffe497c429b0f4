import numpy as np
import pytest

from pixpoint.datasets.kitti import kitti360
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.leakage import find_leaked_classes
from pixpoint.scoring.metrics import compute_pixel_metrics, compute_point_metrics

GOLDEN = [(7, 7, 1, 10), (7, 8, 0.5, 5), (8, 8, 0.75, 9), (34, 11, 1, 4), (11, 9, 0.5, 3)]
GOLDEN += [(9, 7, 1, 6), (25, 24, 1, 2), (24, 24, 0.5, 7), (26, 27, 1, 3), (28, 26, 1, 2)]


def index_by_name(metrics):
    return {name or metric: value / 100 for metric, name, value in metrics if metric == "iou" or not name}


def make_golden_matrices(classes, scope, round_weights=lambda weights: weights):
    truth, predicted, weights = np.repeat(np.array(GOLDEN)[:, :3], [row[3] for row in GOLDEN], axis=0).T
    pair = classes.to_index(truth.astype(int), ""), classes.to_index(predicted.astype(int), ""), len(classes)
    return {
        scope: compute_confusion(*pair)[0],
        f"{scope}_weighted": compute_confusion(*pair, round_weights(weights))[0],
    }


def test_kitti360_golden_points():
    actual = index_by_name(
        compute_point_metrics(make_golden_matrices(kitti360.CLASSES, "all"), kitti360.CLASSES.names, kitti360.OFFICIAL)[
            "all"
        ]
    )
    expected = {
        "road": 0.833333,
        "sidewalk": 0.75,
        "building": 0.8,
        "person": 1,
        "car": 0,
        "truck": 0,
        "miou": 0.563889,
        "category_miou": 0.95,
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert actual["miou_unweighted"] == pytest.approx((10 / 15 + 9 / 14 + 4 / 7 + 1) / 6)


def test_kitti360_golden_pixels():
    matrices = make_golden_matrices(kitti360.PIXEL_CLASSES, "pixels", lambda weights: np.round(weights * 65535) / 65535)
    actual = index_by_name(compute_pixel_metrics(matrices, kitti360.PIXEL_CLASSES.names, 15, kitti360.OFFICIAL))
    expected = {"road": 0.799998, "sidewalk": 0.729726, "building": 0.727270, "person": 0.636367, "rider": 0, "car": 0}
    expected |= {"miou": 0.413337, "category_miou": 0.931817}
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert actual["miou_15"] == pytest.approx(0.542834, abs=1e-5)  # rider's row no longer counts against person


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice([0, 1, 2, 3, 255], 3000, p=[0.5, 0.3, 0.1, 0.01, 0.09]).astype(np.uint8)
    predicted = np.where(rng.random(3000) < 0.6, truth, rng.choice([0, 1, 3, 4, 255], 3000)).astype(np.uint8)
    blocks = compute_confusion(truth, predicted, 5, block=rng.integers(0, 7, 3000), blocks=7)
    actual = {
        (metric, name): value
        for metric, name, value in compute_point_metrics({"all": blocks.sum(axis=0)}, "abcde")["all"]
    }
    truth, predicted = truth[truth != 255], predicted[truth != 255]
    for label, name in enumerate("abcd"):
        is_true, is_predicted = truth == label, predicted == label
        precision, recall = is_true[is_predicted].mean(), is_predicted[is_true].mean()
        expected = [
            (is_true & is_predicted).sum() / (is_true | is_predicted).sum(),
            2 * precision * recall / (precision + recall),
            precision,
            recall,
        ]
        assert [actual[metric, name] for metric in ("iou", "f1", "precision", "recall")] == pytest.approx(
            100 * np.array(expected)
        )
    assert actual["oa", ""] == pytest.approx(100 * (truth == predicted).mean())
    assert actual["miou", ""] == pytest.approx(
        np.mean([actual["iou", name] for name in "abc"])
    )  # d is rare and e absent


def test_label_leakage_is_distinguished_from_informative_features():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 20_000).astype(np.uint8)
    informative_features = (labels[:, None] * 40 + rng.integers(0, 90, (20_000, 3))).astype(np.uint8)
    assert (
        find_leaked_classes(informative_features, labels) == []
        and find_leaked_classes(informative_features[:, 0], labels) == []
    )
    assert find_leaked_classes(np.where(labels[:, None] == 2, 7, informative_features), labels) == [2]
    assert find_leaked_classes(labels * 100.0 + rng.normal(0, 3, 20_000), labels) == [0, 1, 2, 3]
