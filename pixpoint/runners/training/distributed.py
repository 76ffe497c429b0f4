"""Training one model in several processes of one machine, through Fabric's DDP."""

import os
import socket
import tempfile
import threading
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from pickle import PicklingError

import torch
from torch import distributed

from pixpoint.errors import InputError, Stopped
from pixpoint.methods.base import TrainedMethod
from pixpoint.models.weights import read_weights
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.runners.devices import choose_device
from pixpoint.runners.subprocesses import ChildProcess, Payload, set_up_child
from pixpoint.runners.training.loop import Trainer
from pixpoint.runners.training.signals import defer_stop_signals
from pixpoint.sampling.training import TrainingData

_COLLECTIVE_TIMEOUT = timedelta(hours=6)  # other ranks wait while rank 0 validates


@dataclass(frozen=True)
class _TrainingTask:
    method: TrainedMethod
    data: TrainingData
    seed: int
    device_type: str
    starts: Mapping[str, Path]
    title: str
    resume_file: Path
    log_directory: Path | None
    held_out: Sequence[LabelledScene]
    threads: int


def train_in_processes(
    method: TrainedMethod,
    data: TrainingData,
    seed: int,
    device: torch.device,
    starts: Mapping[str, Path],
    title: str,
    resume_file: Path,
    log_directory: Path | None,
    held_out: Sequence[LabelledScene] = (),
) -> None:
    """Train in `devices` processes, and leave the final state in `resume_file`."""
    count = method.settings.devices
    if device.type == "cuda" and torch.cuda.device_count() < count:
        raise InputError(f"devices={count}, but torch finds {torch.cuda.device_count()} CUDA devices.")
    threads = max(1, torch.get_num_threads() // count)
    try:
        payload = Payload(
            _TrainingTask(method, data, seed, device.type, starts, title, resume_file, log_directory, held_out, threads)
        )
    except PicklingError as error:
        raise InputError(f"{error} Set devices=1.") from error
    children: dict[Connection, ChildProcess] = {}

    def terminate_children() -> None:
        for child in children.values():
            child.terminate()

    with tempfile.TemporaryDirectory() as directory:
        try:
            for rank in range(count):
                receiver, sender = Pipe(duplex=False)
                child = ChildProcess(target=_run_child, args=(rank, Path(directory), payload, sender))
                with sender:
                    child.start()
                children[receiver] = child
            with defer_stop_signals(terminate_children):
                _wait_for_children(children)
        finally:
            for receiver, child in children.items():
                child.kill()  # after one rank has failed, the others block in a collective
                child.join()
                receiver.close()


def _wait_for_children(children: Mapping[Connection, ChildProcess]) -> None:
    """Raises the first failure at once, and `Stopped` only after every rank has saved."""
    pending = list(children)
    stop = None
    while pending:
        receiver = wait(pending)[0]
        assert isinstance(receiver, Connection)
        pending.remove(receiver)
        try:
            error = receiver.recv()
        except EOFError:
            children[receiver].join()
            raise RuntimeError(f"a training process exited with code {children[receiver].exitcode}") from None
        if isinstance(error, Stopped):
            stop = error
        elif error:
            raise error
    if stop:
        raise stop


def _run_child(rank: int, directory: Path, payload: Payload[_TrainingTask], sender: Connection) -> None:
    """Sends the exception that ended the training, or None."""
    set_up_child()
    outcome: BaseException | None = None
    try:
        _train_rank(rank, directory, payload.load())
    except (Stopped, InputError, OSError, FloatingPointError) as error:
        outcome = error
    except Exception as error:  # it may not be picklable
        outcome = RuntimeError(f"{type(error).__name__}: {error}")
        outcome.add_note(traceback.format_exc())
    try:
        sender.send(outcome)
    except BrokenPipeError:  # the parent has exited
        return
    if outcome and not isinstance(outcome, Stopped):
        threading.Event().wait()  # until killed: exiting would make the other ranks report a lost connection instead


def _train_rank(rank: int, directory: Path, task: _TrainingTask) -> None:
    # Rendezvous through a file and communicate over loopback, since torch's TCP store listens on every interface.
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(task.threads)
    device = choose_device(f"{task.device_type}:{rank}")
    count = task.method.settings.devices
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(
        backend, (directory / "rendezvous").as_uri(), _COLLECTIVE_TIMEOUT, world_size=count, rank=rank
    )
    trained = {name: read_weights(path) for name, path in task.starts.items()}
    trainer = Trainer(task.method, task.data, task.seed, device, trained, count, task.held_out)
    trainer.fit(f"Training {task.title}", task.resume_file, task.log_directory)
    distributed.destroy_process_group()
