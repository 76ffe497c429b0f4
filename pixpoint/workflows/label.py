"""`label`: from a few labels to a classified survey. Settings are validated before torch is imported."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pixpoint.benchmarks.recipe import Methods
from pixpoint.errors import InputError
from pixpoint.workflows.inputs import PathLike, as_path
from pixpoint.workflows.run import load_checked_recipe, validate_executor_options

if TYPE_CHECKING:
    from pixpoint.scoring.estimate import SiteAccuracy

_METHODS = ["geometry-mlp", "probe-fusion"]


@dataclass(frozen=True)
class LabelledSurvey:
    folder: Path
    method: str  # the one that classified it
    clouds: list[Path]
    accuracy: "SiteAccuracy | None" = field(repr=False)  # None until the check points are answered
    summary: str = field(repr=False)


def label(
    dataset: PathLike,
    out: PathLike,
    min_confidence: float = 0,
    methods: Methods | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    settings_file: PathLike | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    slurm: PathLike | None = None,
    workers: int | None = None,
    height_above_ground: bool = False,
    noise: bool = False,
) -> LabelledSurvey:
    """Classify every point of the survey that a dataset.yaml describes, from the labels that it has.

    Writes the clouds, report.html, review.html, next.csv, next.geojson, check.csv and the models into `out`, after
    importing the review.json and the corrections that it finds there. The executor options are as for `run`.
    """
    recipe = load_checked_recipe(Path(dataset), None, methods or _METHODS, [seed], settings, settings_file)
    validate_executor_options(None, scheduler, slurm, workers)
    if recipe.file.dataset != "survey":
        raise InputError(f"{dataset}: is a benchmark. 'label' takes the dataset.yaml of your own survey.")
    for method in recipe.file.methods:
        if method not in _METHODS:
            raise InputError(f"'label' takes the methods {' and '.join(_METHODS)}. To compare '{method}', use 'run'.")
        if recipe.resolve_settings(method).model_dump()["label_fraction"] != 1:
            raise InputError("'label' trains on all labels. To measure the effect of label_fraction, use 'run'.")
    # The first layer holds the settings that `run` gives to all rows. Here each method keeps its defaults.
    recipe = replace(recipe, own_layers=recipe.own_layers[1:])

    from pixpoint.datasets.survey import Survey
    from pixpoint.reports.client.page import describe_accuracy
    from pixpoint.runners.graph.cluster import connect_cluster
    from pixpoint.runners.labelling.executor import StageExecutor
    from pixpoint.runners.labelling.workspace import SurveyWorkspace
    from pixpoint.runners.records import lock_run_directory
    from pixpoint.store.cache import prune_superseded_entries
    from pixpoint.store.labelling import REVIEW_PAGE
    from pixpoint.workflows.delivery import ClassifiedCloudWriter
    from pixpoint.workflows.labelling.directory import require_replaceable_files, resolve_cloud_paths
    from pixpoint.workflows.labelling.feedback import import_feedback
    from pixpoint.workflows.labelling.pipeline import LabelPipeline

    directory, survey = Path(out), recipe.dataset
    assert isinstance(survey, Survey)
    writer = ClassifiedCloudWriter(
        survey.classes,
        min_confidence=min_confidence,
        writes_height=height_above_ground,
        writes_noise=noise,
        writes_delivered_class=True,
    )
    sites = survey.sites()
    require_replaceable_files(directory)
    cloud_paths = resolve_cloud_paths(sites, directory)
    with (
        prune_superseded_entries(survey.path) as cache_entries,
        lock_run_directory(directory),
        connect_cluster(scheduler, as_path(slurm), directory) as client,
    ):
        import_feedback(directory, sites, cloud_paths, survey.classes)
        executor = StageExecutor(SurveyWorkspace(recipe, directory, sites), directory, device, client, workers)
        pipeline = LabelPipeline(executor, directory, cloud_paths, writer)
        result = pipeline.run(methods is not None, cache_entries)
    summary = f"Labelled with {result.method}. {describe_accuracy(result)} {pipeline.next_step}".strip()
    summary += f"\nTo check points and add labels, open {directory / REVIEW_PAGE}"
    return LabelledSurvey(directory, result.method, list(pipeline.cloud_paths.values()), result.accuracy, summary)
