"""The commands. Each imports what it needs when called, so that --help and list start fast."""

import gc
import signal
import sys
from collections.abc import Callable
from functools import wraps

import typer

from pixpoint import __version__
from pixpoint.cli import align, label, maintenance, runs, surveys
from pixpoint.errors import InputError, JobError, Stopped, preserve_interrupts

app = typer.Typer(
    help="Compare ways of segmenting a point cloud that has calibrated images.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "run": runs.run,
    "list": runs.list_names,
    "check": runs.check,
    "report": runs.report,
    "stress": runs.stress,
    "submit": runs.submit,
    "export": runs.export,
    "label": label.label,
    "predict": surveys.predict,
    "map": surveys.map_points,
    "transfer": surveys.transfer,
    "align": align.align,
    "score": surveys.score,
    "doctor": maintenance.doctor,
    "status": maintenance.status,
    "fetch": maintenance.fetch,
    "cache": maintenance.cache,
}


def _print_version(requested: bool) -> None:
    if requested:
        print(f"pixpoint {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    pass


def _exit_on_signals(command: Callable[..., None]) -> Callable[..., None]:
    """Exit with the status of the signal. Typer would report every signal as Ctrl-C."""

    @wraps(command)
    def guarded(**arguments: object) -> None:
        try:
            with preserve_interrupts():
                command(**arguments)
        except Stopped as stop:
            sys.exit(128 + stop.signal_number)

    return guarded


for _name, _command in _COMMANDS.items():
    app.command(_name)(_exit_on_signals(_command))


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(100_000, 10, 10)  # collecting during the imports only slows them
    # SIGTERM raises SystemExit, so that cleanup code runs.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments, prog_name="pixpoint")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except JobError as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
