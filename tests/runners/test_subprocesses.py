import functools
import os
import subprocess
import sys
from typing import NamedTuple

import psutil
import pytest
import torch

from pixpoint.runners.training.loaders import load_batches
from tests.support import TINY

SCRIPT_WITHOUT_MAIN_GUARD = """
import sys
from torch import nn
import helper, pixpoint

print("script started")
sys.addaudithook(lambda event, _: print("forked") if event == "os.fork" else None)

class Backbone(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(nn.Linear(inputs, 8))

helper.SCALE = 2
survey, settings_file = sys.argv[1:]
for name, settings in ("loaders", {"loaders": 1}), ("devices", {"devices": 2}):
    settings |= {"network": Backbone, "loss": helper.Loss}
    options = {"settings_file": settings_file, "workers": 2, "device": "cpu", "out": name}
    run = pixpoint.run(survey, methods=["res16unet"], settings=settings, **options)
    assert not run.failures and len(run.results)
"""
HELPER_MODULE = """
from torch import nn

SCALE = None

class Loss(nn.Module):
    def __init__(self, *arguments):
        super().__init__()

    def forward(self, logits, labels):
        return SCALE * nn.functional.cross_entropy(logits, labels.long(), ignore_index=255)
"""


class ProcessStateProbe:
    def __getitem__(self, index):
        server_thread_count = psutil.Process().parent().num_threads()
        return os.getppid(), server_thread_count, torch.cuda.is_initialized(), os.environ.get("PIXPOINT_TEST")


def test_children_are_forked_from_a_single_threaded_server_and_get_the_current_environment(monkeypatch):
    for value in ("first", "second"):
        monkeypatch.setenv("PIXPOINT_TEST", value)
        ((parent_pid, *state),) = load_batches(ProcessStateProbe(), range(1), 1)
        assert parent_pid != os.getpid() and state == [1, False, value]


def test_an_instance_of_a_local_class_returns_with_its_original_class():
    class Inputs(NamedTuple):
        values: torch.Tensor
        pid: int

    class Batches:
        def __getitem__(self, index):
            return Inputs(torch.full((2,), index), os.getpid())

    (batch,) = load_batches(Batches(), range(3, 4), 1)
    assert type(batch) is Inputs and batch.values.tolist() == [3, 3] and batch.pid != os.getpid()


def test_batches_that_cannot_be_pickled_are_made_in_this_process(capsys):
    get_pid = functools.cache(lambda: os.getpid())

    class Batches:
        def __getitem__(self, index):
            return index, get_pid()

    assert list(load_batches(Batches(), range(2), 2)) == [(0, os.getpid()), (1, os.getpid())]
    assert "cannot be sent to another process" in capsys.readouterr().err


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once_and_never_forks(survey, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    (tmp_path / "helper.py").write_text(HELPER_MODULE)
    command = [sys.executable, "script.py", survey, TINY[1]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "script started\n"), result.stderr
    assert "cannot be sent" not in result.stderr
