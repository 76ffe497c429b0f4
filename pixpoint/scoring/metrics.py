"""Metrics, in percent, from one confusion matrix."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pixpoint.scene import OfficialScorer
from pixpoint.scoring.confusion import keep_first_classes, merge_classes

MIN_SUPPORT = 100
CLASS_METRICS = ("iou", "f1", "precision", "recall")

MetricValue = tuple[str, str, float]  # metric, class (empty for a mean), value


def select_fixed_classes(counts: np.ndarray) -> np.ndarray:
    """Return the mask of the classes that means cover. It depends only on the row sums of `counts`: the truth."""
    support = counts.sum(axis=1)
    return support >= (MIN_SUPPORT if support.max() >= MIN_SUPPORT else 1)


def compute_class_scores(matrix: np.ndarray, round_down: bool = False) -> dict[str, np.ndarray]:
    """Return each of CLASS_METRICS. NaN for a class that is neither true nor predicted; otherwise 0 / 0 is 0."""
    true_positives = np.diagonal(matrix)
    true = matrix.sum(axis=1)
    false_positives = matrix[:, :-1].sum(axis=0) - true_positives
    if round_down:
        true_positives, true, false_positives = (
            np.floor(sums + 1e-9) for sums in (true_positives, true, false_positives)
        )
    default = np.where(true + false_positives > 0, 0.0, np.nan)
    denominators = {
        "iou": true + false_positives,
        "f1": (true + true_positives + false_positives) / 2,
        "precision": true_positives + false_positives,
        "recall": true,
    }
    return {
        name: np.divide(100 * true_positives, total, out=default.copy(), where=total > 0)
        for name, total in denominators.items()
    }


def compute_metrics(
    counts: np.ndarray,
    names: Sequence[str],
    official: OfficialScorer | None = None,
    weighted: np.ndarray | None = None,
    round_down: bool = False,
) -> Iterator[MetricValue]:
    """Yield every metric of one scope. `weighted` sums label confidences, if the official scorer uses them."""
    if not counts.any():
        return
    matrix = counts if weighted is None else weighted
    round_down = round_down and weighted is not None
    scores = compute_class_scores(matrix, round_down)
    fixed = select_fixed_classes(counts)
    present = ~np.isnan(scores["iou"])
    if not present.any():
        return
    class_mask = fixed
    if official:
        class_mask = np.ones_like(present) if official.every_class else present
    for metric in CLASS_METRICS:
        yield f"m{metric}", "", float(np.nan_to_num(scores[metric])[class_mask].mean())
    yield "oa", "", float(100 * np.trace(matrix) / matrix.sum())
    if official:
        yield "miou_fixed", "", compute_class_miou(matrix, fixed, round_down)
        if weighted is not None:
            yield "miou_unweighted", "", compute_miou(counts)
        if official.categories:
            groups = [[i for i, name in enumerate(names) if name in group] for group in official.categories.values()]
            yield (
                "category_miou",
                "",
                compute_miou(merge_classes(matrix, [group for group in groups if group]), round_down),
            )
    for metric in CLASS_METRICS:
        yield from ((metric, names[index], float(scores[metric][index])) for index in np.flatnonzero(present).tolist())


def compute_point_metrics(
    matrices: Mapping[str, np.ndarray], names: Sequence[str], official: OfficialScorer | None = None
) -> dict[str, list[MetricValue]]:
    """Return the metrics by scope. `matrices` has "all" and "seen" and, if labels have weights, "all_weighted"."""
    round_down = bool(official and official.whole_points)
    results = {
        scope: list(
            compute_metrics(
                matrices[scope], names, official, _get_weighted_matrix(matrices, scope, official), round_down
            )
        )
        for scope in ("all", "seen")
        if scope in matrices and matrices["all"].any()
    }
    if "seen" in results:
        results["seen"].append(("coverage", "", float(100 * matrices["seen"].sum() / matrices["all"].sum())))
    return results


def compute_pixel_metrics(
    matrices: Mapping[str, np.ndarray], names: Sequence[str], point_classes: int, official: OfficialScorer | None = None
) -> list[MetricValue]:
    """If pixels have more classes than points, the result includes the mIoU over the point classes."""
    counts = matrices["pixels"]
    weighted = _get_weighted_matrix(matrices, "pixels", official)
    results = list(compute_metrics(counts, names, official, weighted))
    if point_classes < len(names) and counts[:point_classes].any():
        point_matrix = keep_first_classes(counts if weighted is None else weighted, point_classes)
        results.append((f"miou_{point_classes}", "", compute_miou(point_matrix)))
        if weighted is not None:
            results.append(
                (f"miou_{point_classes}_unweighted", "", compute_miou(keep_first_classes(counts, point_classes)))
            )
    return results


def _get_weighted_matrix(
    matrices: Mapping[str, np.ndarray], scope: str, official: OfficialScorer | None
) -> np.ndarray | None:
    return matrices.get(f"{scope}_weighted") if official and official.weighted else None


def compute_miou(matrix: np.ndarray, round_down: bool = False) -> float:
    return float(np.nanmean(compute_class_scores(matrix, round_down)["iou"]))


def compute_class_miou(matrix: np.ndarray, classes: np.ndarray, round_down: bool = False) -> float:
    """Return the mean IoU over `classes`. An absent class counts as 0."""
    return float(np.nan_to_num(compute_class_scores(matrix, round_down)["iou"])[classes].mean())
