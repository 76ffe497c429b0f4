"""`label` against full truth: its mIoU, its calibration, its proposed locations against random ones, and its intervals.

    python speed/few_labels.py DATASET.yaml SCENE [SEEDS] [--rounds N] [--patches] [--methods M]

The scene must be fully labelled. All its labels are removed but 20 points of each class. Each round then labels the
points around 15 locations of next.csv, or in a second run around 30 random points.
"""

import argparse
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import yaml
from scipy.spatial import cKDTree

import pixpoint
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.estimate import CheckedPoints, estimate_accuracy, fit_odds_factor, scale_odds
from pixpoint.scoring.metrics import compute_class_scores

LOCATION_COUNT = 15


class Trial:
    def __init__(self, dataset, scene, directory, methods):
        survey = load_recipe(dataset).dataset
        self.classes, self.directory, self.methods = survey.classes, directory, methods
        site = next(site for site in survey.sites() if site.name == scene)
        self.cloud = laspy.read(site.files.cloud)
        self.truth = self.classes.to_index(np.array(self.cloud.classification), "")
        entry = {"name": "site", "cloud": "cloud.las"}
        if site.files.cameras:
            entry |= {"cameras": str(site.files.cameras.path.resolve()), "images": str(site.files.images.resolve())}
        description = {"classes": self.classes.table(), "scenes": [entry]}
        (directory / "dataset.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
        self.tree = cKDTree(self.cloud.xyz)

    def sample_initial_labels(self, rng, patch_radius):
        """20 points of each class, or 4 patches."""
        is_labelled = np.zeros(len(self.truth), bool)
        for label in np.flatnonzero(np.bincount(self.truth)[: len(self.classes)] >= 100):
            rows = rng.choice(np.flatnonzero(self.truth == label), 4 if patch_radius else 20, replace=False)
            is_labelled[rows] = True
            if patch_radius:
                is_labelled |= self.select_nearby(self.cloud.xyz[rows], patch_radius) & (self.truth == label)
        return is_labelled

    def select_nearby(self, xyz, radius):
        near = np.zeros(len(self.truth), bool)
        near[np.concatenate(self.tree.query_ball_point(xyz, radius)).astype(int)] = True
        return near

    def label(self, is_labelled):
        """The class and confidence of every point, and next.csv."""
        is_labelled = is_labelled & (self.truth != NO_LABEL)
        self.cloud.classification = np.where(is_labelled, self.classes.to_raw(self.truth), 0)
        self.cloud.write(self.directory / "cloud.las")
        (self.directory / "out" / "check.csv").unlink(missing_ok=True)
        started = time.process_time()
        pixpoint.label(self.directory / "dataset.yaml", self.directory / "out", methods=self.methods)
        self.seconds = time.process_time() - started
        result = laspy.read(self.directory / "out" / "site.laz")
        predicted = self.classes.to_index(np.array(result.classification), "")
        return predicted, np.array(result.confidence), pd.read_csv(self.directory / "out" / "next.csv")

    def compute_scores(self, predicted, is_evaluated):
        """Per class; NaN for one of under 100 points."""
        matrix = compute_confusion(self.truth[is_evaluated], predicted[is_evaluated], len(self.classes))[0]
        return {
            name: np.where(matrix.sum(axis=1) >= 100, values, np.nan)
            for name, values in compute_class_scores(matrix).items()
        }

    def compute_miou(self, predicted, is_evaluated):
        return np.nanmean(self.compute_scores(predicted, is_evaluated)["iou"])

    def measure_coverage(self, predicted, confidence, is_evaluated, rng, repeats=100):
        """How often the intervals contain the true value, when points are sampled as for check.csv."""
        # In a survey, points with an ignored id keep it and are not sampled.
        is_evaluated = is_evaluated & (self.truth != NO_LABEL)
        groups = [np.flatnonzero(is_evaluated & (predicted == label)) for label in np.unique(predicted[is_evaluated])]
        sizes = np.bincount(predicted[is_evaluated])
        true_scores = self.compute_scores(predicted, is_evaluated)
        true_scores["overall"] = 100 * np.mean(predicted[is_evaluated] == self.truth[is_evaluated])
        is_covered, widths = {name: [] for name in ("overall", "precision", "recall", "iou")}, []
        errors = []
        for _ in range(repeats):
            rows = np.concatenate(
                [rng.choice(group, 20 + round(100 * len(group) / is_evaluated.sum())) for group in groups]
            )
            checked = CheckedPoints(
                predicted[rows], sizes[predicted[rows]], self.truth[rows], predicted[rows], confidence[rows]
            )
            estimate = estimate_accuracy(checked, len(self.classes))
            recalibrated = scale_odds(confidence[is_evaluated][::20], fit_odds_factor(checked))
            errors.append(compute_calibration_error(recalibrated, (predicted == self.truth)[is_evaluated][::20]))
            widths.append(estimate.overall[2] - estimate.overall[1])
            for name in is_covered:
                _, low, high = np.atleast_2d(getattr(estimate, name)).T
                is_covered[name] += [
                    *((low <= true_scores[name]) & (true_scores[name] <= high))[~np.isnan(true_scores[name] + low)]
                ]
        rates = ", ".join(f"{name} {np.mean(values):.1%}" for name, values in is_covered.items())
        return f"{rates}; the first is {np.mean(widths):.1f} wide; calibration error then {np.mean(errors):.1f}"


def compute_calibration_error(confidence, is_correct):
    """Expected calibration error, in ten bins, in points."""
    bins = np.minimum(confidence * 10, 9).astype(int)
    return 100 * np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct)


def measure_trial(trial, seed, rounds, patches):
    rng = np.random.default_rng(seed)
    first = trial.sample_initial_labels(rng, 0.75 if patches else 0)
    predicted, confidence, locations = trial.label(first)
    scored = ~first & (trial.truth != NO_LABEL)
    is_correct = (predicted == trial.truth)[scored]
    print(
        f"> seed {seed}: mIoU {trial.compute_miou(predicted, ~first):.1f} in {trial.seconds:.0f} CPU s; right "
        f"{is_correct.mean():.1%}, mean confidence {confidence[scored].mean():.1%}, calibration error "
        f"{compute_calibration_error(confidence[scored], is_correct):.1f}"
    )
    print(f"> intervals hold: {trial.measure_coverage(predicted, confidence, ~first, rng)}")
    guided = random = first
    for number in range(1, rounds + 1):
        radius = locations.radius[0]
        guided = guided | trial.select_nearby(locations[["x", "y", "z"]][:LOCATION_COUNT].to_numpy(), radius)
        random = random | trial.select_nearby(trial.cloud.xyz[rng.choice(len(first), 2 * LOCATION_COUNT)], radius)
        by_guided, _, locations = trial.label(guided)
        by_random = trial.label(random)[0]
        is_evaluated = ~(guided | random)
        print(
            f"> {number * LOCATION_COUNT} places of next.csv: {trial.compute_miou(by_guided, is_evaluated):.1f}; "
            f"{2 * number * LOCATION_COUNT} random ones: {trial.compute_miou(by_random, is_evaluated):.1f}; "
            f"none: {trial.compute_miou(predicted, is_evaluated):.1f}"
            f"; a rerun takes {trial.seconds:.0f} CPU s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("scene")
    parser.add_argument("seeds", type=int, nargs="*", default=[0])
    parser.add_argument("--rounds", type=int, default=0)
    parser.add_argument("--patches", action="store_true")
    parser.add_argument("--methods")
    parser.add_argument("--keep", help="A folder for the last output.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(arguments.keep or temporary)
        directory.mkdir(exist_ok=True)
        for seed in arguments.seeds:
            measure_trial(
                Trial(arguments.dataset, arguments.scene, directory, arguments.methods),
                seed,
                arguments.rounds,
                arguments.patches,
            )
