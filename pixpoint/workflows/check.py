"""`check`: is the data complete, aligned and free of leaks?"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pixpoint.benchmarks.recipe import Benchmark
from pixpoint.errors import InputError
from pixpoint.scoring.check_results import CheckResults
from pixpoint.workflows.inputs import PathLike
from pixpoint.workflows.run import load_checked_recipe


@dataclass(frozen=True)
class CheckResult:
    findings: CheckResults
    summary: str  # what the command prints


class DataProblems(InputError):
    """The data would give wrong results. `checked` has all findings."""

    def __init__(self, checked: CheckResult) -> None:
        super().__init__("\n       ".join(checked.findings.problems))
        self.checked = checked


def check(
    benchmark: Benchmark,
    data: PathLike | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    settings_file: PathLike | None = None,
    scenes: int = 12,
) -> CheckResult:
    """Open up to `scenes` scenes of each split, and write overlays of their points on some images to `out`."""
    recipe = load_checked_recipe(benchmark, data, None, None, settings, settings_file)

    from pixpoint.diagnostics.data_checks import check_data
    from pixpoint.reports.check_output import write_check_results
    from pixpoint.store.cache import lock_cache

    with lock_cache():
        findings = check_data(recipe, scenes)
    checked = CheckResult(findings, write_check_results(findings, Path(out or Path("runs", f"{recipe.name}-check"))))
    if findings.problems:
        raise DataProblems(checked)
    return checked
