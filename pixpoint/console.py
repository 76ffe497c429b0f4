"""Messages and progress bars, on standard error."""

from collections.abc import Iterable, Iterator
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_progress_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=_console,
    transient=True,
    disable=not _console.is_terminal,
    refresh_per_second=2,
)


def log_message(message: str) -> None:
    _console.print(message)


@cache
def log_once(message: str) -> None:
    """Print `message` unless this process has printed it before."""
    log_message(message)


def hide_progress() -> None:
    """Disable progress bars, for a process that shares its terminal with another."""
    _progress_bars.disable = True


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` while showing a progress bar. Bars may nest."""
    if not _progress_bars.tasks and not _progress_bars.disable:
        _progress_bars.start()
    task = _progress_bars.add_task(description, total=total if total is not None else len(items))  # type: ignore[arg-type]
    try:
        for item in items:
            yield item
            _progress_bars.advance(task)
    finally:
        _progress_bars.remove_task(task)
        if not _progress_bars.tasks and not _progress_bars.disable:
            _progress_bars.stop()
