"""`stress`: trained methods, scored again under faults or on another site."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pixpoint.benchmarks.custom_classes import register_class
from pixpoint.benchmarks.recipe import Benchmark, Methods, Seeds, load_recipe
from pixpoint.datasets import DATASETS
from pixpoint.errors import InputError
from pixpoint.reports.writer import write_report
from pixpoint.runners.devices import choose_device
from pixpoint.runners.records import lock_run_directory
from pixpoint.runners.stress import StressTest, parse_faults
from pixpoint.store.runs import find_runs
from pixpoint.workflows.inputs import PathLike, as_path
from pixpoint.workflows.run_handle import RunHandle


def stress(
    folder: PathLike,
    faults: str | Iterable[str] | None = None,
    methods: Methods | None = None,
    seeds: Seeds | None = None,
    on: Benchmark | None = None,
    data: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    class_map: PathLike | None = None,
) -> RunHandle:
    """Add the results to the run's report and stress.csv. `class_map` has the classes that `on` shares with the run."""
    if (on and faults) or ((settings or class_map) and not on):
        raise InputError("Give either --faults, or --on with its --set and --class-map.")
    directory, mapping_path = Path(folder), as_path(class_map)
    levels = parse_faults(_join_names(faults))
    other = load_recipe(on, as_path(data), assignments=settings or {}) if on else None
    if other:
        readable = {"splits", *DATASETS.settings_type(other.file.dataset).model_fields}
        other.check_names(other.file.methods)
        if ignored := sorted(other.typed.keys() - readable):
            raise InputError(
                f"--set {ignored[0]}: the models and the protocol are those of the run. With --on, --set takes only "
                f"{', '.join(sorted(readable))}."
            )
    selection = _join_names(methods), _join_names(seeds)
    tests = [StressTest(run, *selection, choose_device(device)) for run in find_runs(directory)]
    with lock_run_directory(directory):
        for test in tests:
            if other:
                options = other.typed | ({"class_map": mapping_path.stem} if mapping_path else {})
                title = " ".join([other.name, *(f"{key}={value}" for key, value in options.items())])
                test.score_dataset(other, title, mapping_path)
            else:
                test.score_faults(levels, as_path(data))
        return RunHandle(directory, summary=write_report([directory], directory, ["stress"]))


def _join_names(values: object) -> str | None:
    """Return `values` as the comma-separated text of the command line."""
    if values is None or isinstance(values, str):
        return values
    listed = values if isinstance(values, Iterable) else [values]
    return ",".join(register_class(value) if isinstance(value, type) else str(value) for value in listed)
