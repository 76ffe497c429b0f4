"""Prefetching batches in threads or loader processes.

A batch depends only on the seed and its index, so no result depends on the loader count. Tensors are passed through
temporary files: torch's DataLoader keeps a shared-memory file open per queued tensor, which exceeds a container's
default limits on shared memory and on open files.
"""

import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pickle import PicklingError

import numpy as np
import torch
from torch import Tensor

from pixpoint.console import log_message
from pixpoint.geometry.threads import get_thread_count, map_in_threads
from pixpoint.methods.base import TrainedMethod
from pixpoint.runners.subprocesses import ChildContext, Payload, set_up_child
from pixpoint.runners.tensor_files import TensorFile, write_tensor_file
from pixpoint.sampling.training import TrainingData
from pixpoint.store.image_cache import get_stored_images, register_stored_image

Batch = tuple[object, Tensor]  # a network's inputs, and the labels

_MAX_LOADERS = 14
_READERS = 2  # threads of the training process that read batch files


@dataclass(frozen=True)
class BatchSource:
    method: TrainedMethod
    data: TrainingData
    seed: int

    def __getitem__(self, index: int) -> Batch:
        return self.method.sample(self.data, np.random.default_rng([self.seed, index]))


def choose_loader_count(setting: int | None, device: torch.device, processes: int) -> int:
    """Return the loader count per training process. On a CPU one thread suffices, and the network needs the cores."""
    if setting is not None:
        return setting
    return min(_MAX_LOADERS, (get_thread_count() - 1) // processes) if device.type == "cuda" else 0


def load_batches(
    batches: BatchSource, indices: range, loaders: int, pin_memory: bool = False
) -> Generator[Batch, None, None]:
    done = 0
    if loaders:
        try:
            with closing(_load_in_processes(batches, indices, loaders, pin_memory)) as loaded:
                for batch in loaded:
                    done += 1
                    yield batch
        except PicklingError as error:
            log_message(f"{error} Batches are made without loader processes.")
        except BrokenProcessPool:  # a cluster that ends a job signals all its processes, and the step must still end
            log_message("A loader process was ended, so batches are now made here. If memory ran out, lower 'loaders'.")
    yield from map_in_threads(batches.__getitem__, indices[done:], workers=1)


def _load_in_processes(
    batches: BatchSource, indices: range, loaders: int, pin_memory: bool
) -> Generator[Batch, None, None]:
    with tempfile.TemporaryDirectory(prefix="pixpoint-batches-") as directory:
        payload = Payload((batches, get_stored_images()), Path(directory, "training-data"))
        pool = ProcessPoolExecutor(loaders, ChildContext(), _start_loader, (payload, Path(directory)))

        def submit_ahead() -> Iterator[Future[TensorFile]]:
            pending: deque[Future[TensorFile]] = deque()
            for index in indices:
                pending.append(pool.submit(_write_batch, index, Path(directory)))
                if len(pending) > loaders:
                    yield pending.popleft()
            yield from pending

        try:
            yield from map_in_threads(lambda future: future.result().take(pin_memory), submit_ahead(), _READERS)
        finally:
            pool.shutdown(cancel_futures=True)


_loader_batches: BatchSource


def _start_loader(
    payload: Payload[tuple[BatchSource, dict[Hashable, Callable[[], np.ndarray]]]], directory: Path
) -> None:
    global _loader_batches
    set_up_child(partial(_remove_directory_and_exit, directory))
    _loader_batches, stored_images = payload.load()
    for key, read in stored_images.items():
        register_stored_image(key, read)


def _write_batch(index: int, directory: Path) -> TensorFile:
    return write_tensor_file(directory / str(index), _loader_batches[index])


def _remove_directory_and_exit(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(1)
