"""Benchmark suite for semantic segmentation from point clouds and calibrated images. docs/api.md lists its functions.

Each is imported on first use, so that importing pixpoint is fast and loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pixpoint.errors import InputError as InputError
from pixpoint.errors import JobError as JobError

if TYPE_CHECKING:
    from pixpoint.workflows.align import align as align
    from pixpoint.workflows.check import check as check
    from pixpoint.workflows.data import load_dataset as load_dataset
    from pixpoint.workflows.doctor import doctor as doctor
    from pixpoint.workflows.export import export as export
    from pixpoint.workflows.label import label as label
    from pixpoint.workflows.maintenance import cache as cache
    from pixpoint.workflows.maintenance import status as status
    from pixpoint.workflows.map import map_points as map_points
    from pixpoint.workflows.predict import predict as predict
    from pixpoint.workflows.report import report as report
    from pixpoint.workflows.run import fetch as fetch
    from pixpoint.workflows.run import run as run
    from pixpoint.workflows.run_handle import open_run as open_run
    from pixpoint.workflows.score import score as score
    from pixpoint.workflows.stress import stress as stress
    from pixpoint.workflows.submit import submit as submit
    from pixpoint.workflows.transfer import transfer as transfer

__version__ = "0.2.0"

_WORKFLOWS = {
    "run": "run:run",
    "open_run": "run_handle:open_run",
    "load_dataset": "data:load_dataset",
    "check": "check:check",
    "report": "report:report",
    "stress": "stress:stress",
    "submit": "submit:submit",
    "export": "export:export",
    "label": "label:label",
    "predict": "predict:predict",
    "map": "map:write_mapping",
    "map_points": "map:map_points",
    "transfer": "transfer:transfer",
    "align": "align:align",
    "score": "score:score",
    "doctor": "doctor:doctor",
    "fetch": "run:fetch",
    "list": "maintenance:list_names",
    "status": "maintenance:status",
    "cache": "maintenance:cache",
}

# `from pixpoint import *` must not hide Python's own list and map.
__all__ = ["InputError", "JobError", *(name for name in _WORKFLOWS if name not in ("list", "map"))]


def __getattr__(name: str) -> Any:
    if name not in _WORKFLOWS:
        raise AttributeError(f"module 'pixpoint' has no attribute '{name}'")
    module, _, function = _WORKFLOWS[name].partition(":")
    return getattr(import_module(f"pixpoint.workflows.{module}"), function)


def __dir__() -> list[str]:
    return sorted({*__all__, *_WORKFLOWS, "__version__"})
