"""What `--out` may replace: an earlier output of the same kind, and nothing else."""

from collections.abc import Callable, Iterable
from pathlib import Path
from zipfile import is_zipfile

from pixpoint.errors import InputError

_HEAD_BYTES = 1 << 20


def require_replaceable(path: Path, inputs: Iterable[Path | None], is_earlier_output: Callable[[Path], bool]) -> None:
    """Raise InputError if `path` is an input, or an existing file that the command did not write."""
    if path.is_dir():
        raise InputError(f"{path}: is a directory. Give the name of a file to write.")
    if not path.exists() or not path.stat().st_size:
        return
    if any(source and source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path}: is an input, and inputs are never overwritten. Choose another --out.")
    if not is_earlier_output(path):
        raise InputError(
            f"{path}: is no earlier output of this command, and other files are never overwritten. "
            "Choose another --out, or delete it."
        )


def require_run_directory(path: Path) -> None:
    """Raise InputError if a run or report in the directory `path` would replace files of another program."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: is a file, and files are never overwritten. Give --out a directory.")
    results = path / "results.csv"
    if (path / "jobs.json").exists() and b'"title"' in _read_head(path / "jobs.json"):
        return
    if results.exists() and is_results_table(results):
        return
    for name in ("results.csv", "report.html", "leaderboard.md", "jobs.json", "stress.csv"):
        if (path / name).exists() and not (path / "run.json").exists():
            raise InputError(f"{path / name}: is not from pixpoint, and would be overwritten. Choose another --out.")


def is_mapping(path: Path) -> bool:
    head = _read_head(path)
    return head.startswith(b"\x89HDF") and b"image_names" in head


def is_labelled_cloud(path: Path) -> bool:
    head = _read_head(path)
    return head.startswith(b"LASF") and b"confidence\0" in head and b"views\0" in head


def is_results_table(path: Path) -> bool:
    return _read_head(path).startswith(b"benchmark,split,method,")


def is_submission(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and is_zipfile(path)


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
