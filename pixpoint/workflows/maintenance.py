"""`list`, `status` and `cache`. Each imports only what it needs, so that it starts fast."""

from pathlib import Path

from pixpoint.workflows.inputs import PathLike


def list_names() -> dict[str, dict[str, str]]:
    """The benchmarks, datasets and methods, each with a line about it."""
    from pixpoint.benchmarks import list_recipes
    from pixpoint.datasets import DATASETS
    from pixpoint.methods import METHODS

    return {
        "Benchmarks": list_recipes(),
        "Datasets": {name: entry.summary for name, entry in DATASETS.entries.items()},
        "Methods": {name: entry.summary for name, entry in METHODS.entries.items()},
    }


def status(folder: PathLike) -> str:
    """A table of the jobs of a run that are done, running and failed."""
    from pixpoint.reports.status import format_status

    return format_status(Path(folder))


def cache(clear: bool = False) -> dict[str, int]:
    """Return the size in bytes of each kind of cache entry. With `clear`, then delete them; runs are not affected."""
    from pixpoint.store.cache import CACHE_KINDS, clear_cache, measure_cache

    sizes = {CACHE_KINDS[kind]: size for kind, size in measure_cache().items()}
    if clear:
        clear_cache()
    return sizes
