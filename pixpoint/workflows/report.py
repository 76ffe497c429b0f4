"""`report`: one leaderboard from one or more runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pixpoint.errors import InputError
from pixpoint.reports.writer import write_report
from pixpoint.store.labelling import is_label_directory
from pixpoint.store.outputs import require_run_directory
from pixpoint.workflows.inputs import PathLike, as_list


@dataclass(frozen=True)
class Report:
    report: Path  # the page
    summary: str  # the leaderboard, as text


def report(runs: PathLike | Iterable[PathLike], out: PathLike | None = None) -> Report:
    """Write the report to `out`: by default the run's directory or, for several runs, runs/report.

    It needs neither the data nor the cache.
    """
    run_directories = [Path(run) for run in as_list(runs)]
    output_directory = Path(out or (run_directories[0] if len(run_directories) == 1 else Path("runs", "report")))
    require_run_directory(output_directory)
    for directory in filter(is_label_directory, [*run_directories, output_directory]):
        raise InputError(
            f"{directory}: is the output directory of 'label', which has no scores. Repeat 'label' to renew its page."
        )
    return Report(output_directory / "report.html", write_report(run_directories, output_directory))
