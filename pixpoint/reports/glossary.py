"""The definitions of rows, paradigms and metrics that a report prints."""

import re

from pixpoint.methods import METHODS
from pixpoint.store.runs import EXTERNAL, ORACLE, Row

SCOPE_LABELS = {"all": "all points", "seen": "seen points", "pixels": "pixels"}
POINTS, IMAGES, BOTH = "points", "images", "points and images"
COLOURED = "3D, coloured"
_MODALITY_BY_PARADIGM = {
    "3D only": POINTS,
    "2D only": IMAGES,
    "post-hoc": IMAGES,
    COLOURED: BOTH,
    "distillation": POINTS,
    "fusion": BOTH,
    "post-hoc fusion": BOTH,
}

PARADIGMS = {
    "3D only": "Reads the points' geometry and intensity.",
    "2D only": "Labels each image, and the points take its labels.",
    "post-hoc": "Aggregates a trained 2D model's views of each point.",
    COLOURED: "A 3D network that also reads the points' colours.",
    "distillation": "A 3D network learns from images, and predicts without them.",
    "fusion": "One model learns from points and images.",
    "post-hoc fusion": "Combines the probabilities of trained models.",
    ORACLE: "Reads the true labels: a bound, with no rank.",
    EXTERNAL: "Predicted by another tool, and scored here.",
}

METRICS = {
    "IoU": "Of the points that are of a class or were given it, the percentage that are both.",
    "mIoU": "The mean IoU, in which a rare class counts as much as a common one.",
    "mF1": "The mean over classes of F1, which balances precision and recall.",
    "mPrecision": "The mean over classes of the percentage of predictions that are right.",
    "mRecall": "The mean over classes of the percentage of true points that are found.",
    "OA": "Overall accuracy: the percentage of points that are right. Common classes dominate it.",
    "all, seen": "Every labelled point, or only those that a camera sees.",
    "fixed classes": "Those with at least 100 true points.",
}


def get_modality(row: Row) -> str | None:
    """Return what `row` reads. None for an oracle, and for an external row that does not say."""
    return _MODALITY_BY_PARADIGM.get(row.paradigm) or {"points": POINTS, "images": IMAGES, "both": BOTH}.get(row.inputs)


def is_transductive(row: Row) -> bool:
    """Return whether the row's description says that it adapts to the unlabelled points of the scored scenes."""
    return re.search(r"(?<![\w-])(?<!not )transductive", row.description, re.IGNORECASE) is not None


def describe_row(row: Row) -> str:
    """Models of 0.1.0 have no stored description, so theirs is that of `pixpoint list`."""
    if row.description:
        return row.description
    if row.paradigm == EXTERNAL:
        return "Predicted by another tool"
    if row.method not in METHODS.built_in:
        return "Your own method"
    line = METHODS.built_in[row.method].summary.split(": ", 1)[-1]
    hybrid = ", in a hybrid vote with a point MLP" if row.settings.get("branch_losses") else ""
    return line[:1].upper() + line[1:] + hybrid


def format_metric_name(metric: str) -> str:
    """Return the table heading for a metric of results.csv."""
    means = {"miou": "mIoU", "mf1": "mF1", "mprecision": "mPrecision", "mrecall": "mRecall", "oa": "OA"}
    if metric in means:
        return means[metric]
    if metric == "category_miou":
        return "category mIoU"
    suffixes = {"fixed": "fixed classes", "unweighted": "unweighted"}
    return ", ".join(["mIoU", *(suffixes.get(part, f"{part} classes") for part in metric.split("_")[1:])])
