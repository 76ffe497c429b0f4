"""The cost of each row: all the work that it needs, whether or not another row shared it."""

from dataclasses import dataclass
from statistics import median_low

import numpy as np

from pixpoint.reports.results import Entry
from pixpoint.reports.scores import RowKey, SplitScores


@dataclass(frozen=True)
class Cost:
    """Times are means over the seeds."""

    pretraining: str
    device: str
    parameter_count: int
    preparation_seconds: float  # of the training scenes and the scored ones
    training_seconds: float  # including folds, initial models and features
    prediction_seconds: float
    seconds_per_million: float  # to prepare and predict a million new points
    peak_bytes: float

    @property
    def total_seconds(self) -> float:
        return self.preparation_seconds + self.training_seconds + self.prediction_seconds


def compute_costs(scores: SplitScores) -> dict[RowKey, Cost]:
    """External rows have no cost."""
    return {key: _compute_row_cost(scores, key) for key in scores.sort_rows() if scores.get_row(key).model}


def _compute_row_cost(scores: SplitScores, key: RowKey) -> Cost:
    scored_scenes = scores.run.scenes[scores.split]
    scenes = {scene["name"]: scene for scene in [*scores.run.scenes.get("train", []), *scored_scenes]}.values()
    # The median, because the first scene after an installation also waits for the kernels to compile.
    seconds_per_point = median_low([scene["seconds"] / scene["points"] for scene in scenes if scene["points"]] or [0])
    entries = scores.entries[key]
    training, prediction, peak = np.mean([_measure_resources(entry, scores.split) for entry in entries], axis=0)
    first = entries[0]
    models = [first.read_record(model, "model.json") for model in first.row.models]
    sources = dict.fromkeys(model["pretraining"] for model in models if model["pretraining"] != "none")
    return Cost(
        pretraining=", ".join(sources) or "none",
        device=first.read_record(first.row.models[-1], "job.json")["device"],
        parameter_count=sum(model["parameters"] for model in models),
        preparation_seconds=seconds_per_point * sum(scene["points"] for scene in scenes),
        training_seconds=training,
        prediction_seconds=prediction,
        seconds_per_million=1e6 * (seconds_per_point + prediction / max(sum(s["points"] for s in scored_scenes), 1)),
        peak_bytes=peak,
    )


def _measure_resources(entry: Entry, split: str) -> tuple[float, float, float]:
    """Return the training seconds, the seconds of predicting `split`, and the peak memory in bytes."""
    row = entry.row
    outputs = row.observations, row.point_observations, row.predictions
    other_jobs = {*row.models, *row.folds, *row.work} - {job for by_split in outputs for job in by_split.values()}
    prediction_jobs = {job for by_split in outputs for key, job in by_split.items() if key.partition("/")[0] == split}
    prediction_jobs |= {job for job in other_jobs if job.startswith("predictions/")}  # of cross-validation folds
    jobs = other_jobs | prediction_jobs
    peak = max(entry.read_record(job, "job.json")["peak_bytes"] or 0 for job in jobs)
    prediction_seconds = _sum_job_seconds(entry, prediction_jobs)
    return _sum_job_seconds(entry, jobs) - prediction_seconds, prediction_seconds, peak


def _sum_job_seconds(entry: Entry, job_directories: set[str]) -> float:
    """Cached features count once, with the time that it took to compute them."""
    total = 0.0
    feature_seconds: dict[str, float] = {}
    for directory in job_directories:
        job = entry.read_record(directory, "job.json")
        feature_seconds |= job.get("features", {})
        # A resumed job times only its last session; model.json has the time of all training steps.
        step_seconds = entry.read_record(directory, "model.json")["seconds"] if directory.startswith("models/") else 0
        total += max(job["seconds"], step_seconds)
    return total + sum(feature_seconds.values())
