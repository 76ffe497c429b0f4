"""Exceptions whose messages are shown to users."""

import difflib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

# Other programs' terms in setting names.
_SYNONYMS = {"lr": "rate", "epochs": "steps", "iterations": "steps", "iters": "steps", "color": "colour"}


class InputError(Exception):
    """Bad input. The message names the file or setting, and the cause."""


class JobError(Exception):
    """A job that the whole run needs has failed. The message names its log."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint was saved. Like Ctrl-C, it passes every `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextmanager
def preserve_interrupts() -> Iterator[None]:
    """On exit, re-raise what a SIGINT or SIGTERM handler raised in the block.

    C extensions can discard that exception or replace it: torch raises ValueError while it loads a tensor.
    """
    interrupts: list[BaseException] = []

    def record_interrupt(handler: Callable[..., object], *arguments: object) -> None:
        try:
            handler(*arguments)
        except BaseException as interrupt:
            interrupts.append(interrupt)
            raise

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    for number, handler in handlers.items():
        signal.signal(number, partial(record_interrupt, handler))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if interrupts:
            raise interrupts[0]


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for `name` not being in `known`, with a suggestion."""
    names = sorted(known)
    nearest = _find_nearest(name.lower(), names)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} '{name}'. {hint}")


def _find_nearest(name: str, names: list[str]) -> list[str]:
    """Prefer a near typo, then a name made of the same words, so that learning_rate finds rate and not final_rate."""
    words = [_SYNONYMS.get(word, word) for word in name.split("_")]
    contained = [known for known in names if set(known.split("_")) <= set(words)]
    return (
        difflib.get_close_matches("_".join(words), names, n=1, cutoff=0.88)
        or sorted(contained, key=len, reverse=True)[:1]
        or difflib.get_close_matches(name, names, n=1)
    )


def describe_error(error: BaseException) -> str:
    """Return the message of `error`, with its type if the message is empty or only a missing key."""
    message = str(error).strip()
    if message and not isinstance(error, KeyError):
        return message
    return f"{type(error).__name__} {message}".strip()


@contextmanager
def wrap_read_errors(path: Path, description: str) -> Iterator[None]:
    """Convert any exception of a parser into an InputError that names `path`."""
    if not path.exists():
        raise InputError(f"{path}: no such file (expected {description}).")
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (expected {description}). Save it as UTF-8.") from error
    except Exception as error:
        raise InputError(f"{path}: cannot be read as {description} ({describe_error(error)}).") from error
