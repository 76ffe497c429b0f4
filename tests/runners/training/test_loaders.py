import multiprocessing
import os
import signal
import tempfile
import time

import psutil
import pytest
import torch

from pixpoint.errors import InputError, Stopped
from pixpoint.runners.subprocesses import ChildProcess
from pixpoint.runners.training.loaders import load_batches


class IndexBatches:
    """Batch n is 60 tensors that hold n, and the id of the process that made it."""

    def __getitem__(self, index):
        if index == 99:
            raise InputError("The training scenes have no such thing.")
        return [torch.full((100,), index) for _ in range(60)], os.getpid()


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_loaders_change_no_result(make_trainer):
    in_process, with_loaders = (make_trainer("late-fusion", loaders=count, accumulate=2, steps=3) for count in (0, 2))
    list(in_process.steps()), list(with_loaders.steps())
    assert in_process.losses == with_loaders.losses
    torch.testing.assert_close(in_process.model.state_dict(), with_loaders.model.state_dict(), rtol=0, atol=0)


def test_eight_loaders_keep_few_files_open_use_no_shared_memory_and_leave_nothing(tmp_path):
    process, kept = psutil.Process(), []
    before = process.num_fds()
    for inputs, loader_pid in load_batches(IndexBatches(), range(30), 8):
        kept += inputs
        assert loader_pid != process.pid and process.num_fds() < before + 40
    assert [int(tensor[0]) for tensor in kept[::60]] == list(range(30)) and not any(t.is_shared() for t in kept)
    assert not multiprocessing.active_children() and not list(tmp_path.glob("pixpoint-*"))


def test_an_error_keeps_its_type_and_message():
    with pytest.raises(InputError, match="^The training scenes have no such thing.$"):
        list(load_batches(IndexBatches(), range(97, 105), 2))


def report_loader_and_sleep(directory, sender):
    tempfile.tempdir = str(directory)
    for _, loader_pid in load_batches(IndexBatches(), range(50), 2):
        sender.send(loader_pid)
        time.sleep(600)


def test_a_daemon_has_loaders_and_they_end_when_it_is_killed(tmp_path):
    receiver, sender = multiprocessing.Pipe()
    daemon = ChildProcess(target=report_loader_and_sleep, args=(tmp_path, sender), daemon=True)
    daemon.start()
    assert receiver.poll(120)
    loaders = psutil.Process(receiver.recv()).parent().children()
    assert len(loaders) == 2 and psutil.Process(daemon.pid) in loaders[0].parents()
    daemon.kill()
    deadline = time.monotonic() + 120
    while list(tmp_path.glob("pixpoint-*")) or any(map(is_alive, loaders)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_sigterm_to_every_process_still_saves_and_raises(make_trainer, tmp_path):
    """That is how SLURM ends a job."""
    stopped, resumed, uninterrupted = (make_trainer(steps=8, loaders=count) for count in (1, 0, 0))

    def terminate_job(*_):
        if len(stopped.losses) == 2:
            for loader in multiprocessing.active_children():
                loader.terminate()
            signal.raise_signal(signal.SIGTERM)

    stopped.model.register_forward_pre_hook(terminate_job)
    with pytest.raises(Stopped) as stop:
        stopped.fit("", tmp_path / "resume", tmp_path)
    assert stop.value.signal_number == signal.SIGTERM and len(stopped.losses) == 3
    resumed.fit("", tmp_path / "resume", tmp_path)
    list(uninterrupted.steps())
    assert resumed.losses == uninterrupted.losses


def test_training_continues_if_a_loader_dies(capsys):
    indices = []
    for inputs, loader_pid in load_batches(IndexBatches(), range(20), 2):
        indices.append(int(inputs[0][0]))
        if len(indices) == 3:
            os.kill(loader_pid, signal.SIGKILL)
            time.sleep(0.2)
    assert indices == list(range(20)) and loader_pid == os.getpid() and "loader process" in capsys.readouterr().err
