"""C extensions can replace or discard the exception of a signal handler. The run must still stop."""

import signal

import pytest
from safetensors.torch import load_file

import pixpoint
from pixpoint.models import weights
from tests.support import TINY, run_command


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A shell starts a background job with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def mask_signal(monkeypatch, signal_number, replacement):
    """Deliver a signal while weights load, and raise `replacement` instead of its exception."""

    def load_interrupted(path):
        try:
            signal.raise_signal(signal_number)
        except (KeyboardInterrupt, SystemExit):
            if replacement:
                raise replacement from None
        return load_file(path)

    monkeypatch.setattr(weights, "load_file", load_interrupted)


@pytest.mark.parametrize("replacement", [ValueError("could not determine the shape"), None])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_exits_with_the_signal_status(signal_number, replacement, survey, tmp_path, monkeypatch):
    mask_signal(monkeypatch, signal_number, replacement)
    handler = signal.getsignal(signal_number)
    result = run_command("run", survey, "--out", tmp_path, "--methods", "res16unet", *TINY)
    assert result.status == 128 + signal_number and "Error" not in result.text
    assert not (tmp_path / "results.csv").exists() and signal.getsignal(signal_number) is handler


def test_the_python_function_raises_keyboard_interrupt(survey, tmp_path, monkeypatch):
    mask_signal(monkeypatch, signal.SIGINT, ValueError("could not determine the shape"))
    with pytest.raises(KeyboardInterrupt):
        pixpoint.run(survey, out=tmp_path, methods=["res16unet"], settings_file=TINY[1])
