"""Child processes for workers, loaders and distributed training.

Forking a process that has threads can deadlock, and a new interpreter needs seconds to import torch. So on Linux
children are forked from a single-threaded server that has done those imports once. They never run the user's script:
its classes reach them in a `Payload`.
"""

import gc
import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import cloudpickle
import torch

from pixpoint.datasets import DATASETS
from pixpoint.import_graph import is_library
from pixpoint.methods import METHODS
from pixpoint.methods.settings.components import COMPONENT_REGISTRIES
from pixpoint.runners.tensor_files import divert_tensors, map_tensors

if sys.platform == "linux" or TYPE_CHECKING:
    from multiprocessing import forkserver
    from multiprocessing.context import ForkServerContext as _BaseContext
    from multiprocessing.context import ForkServerProcess as _BaseProcess
else:
    from multiprocessing.context import SpawnContext as _BaseContext
    from multiprocessing.context import SpawnProcess as _BaseProcess

REGISTRIES = (METHODS, DATASETS, *COMPONENT_REGISTRIES.values())
_PRELOADED_MODULES = ["pixpoint.runners.fork_server", "pixpoint.runners.benchmark", "pixpoint.methods.early_fusion"]

_start_lock = threading.Lock()
_sent_classes: dict[int, type] = {}  # the classes that were pickled by value, by id


def start_fork_server() -> None:
    """Start the server without waiting for it. Call this early, so that its imports overlap with other work."""
    if sys.platform == "linux":
        forkserver.set_forkserver_preload(_PRELOADED_MODULES)
        forkserver.ensure_running()


class ChildProcess(_BaseProcess):
    def start(self) -> None:
        start_fork_server()
        self._environment = dict(os.environ)  # the server's environment dates from its start
        with _hide_main_module():
            parent = multiprocessing.current_process()
            was_daemon = parent.daemon
            parent.daemon = False  # a daemon, such as a Dask worker, may have no children; these exit when it does
            try:
                super().start()
            finally:
                parent.daemon = was_daemon

    def run(self) -> None:
        os.environ.clear()
        os.environ.update(self._environment)
        super().run()


class ChildContext(_BaseContext):
    Process = ChildProcess  # type: ignore[assignment]


def set_up_child(on_parent_exit: Callable[[], object] = lambda: os.kill(os.getpid(), signal.SIGTERM)) -> None:
    """Configure threads and signals. This must be the first call in a child process."""
    gc.freeze()  # a collection would copy the pages that are shared with the fork server
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_wait_for_parent, args=(on_parent_exit,), daemon=True).start()


class Payload[T]:
    """A value for a child process, with the user's registered classes. Raises PicklingError if it cannot be sent."""

    def __init__(self, value: T, tensor_path: Path | None = None) -> None:
        """With `tensor_path`, all children map the value's tensors from that file instead of receiving a copy."""
        self._tensor_path = tensor_path
        added = [registry.added for registry in REGISTRIES]
        # A child's own import of the user's module would miss the globals that were assigned since.
        names = {
            custom_class.__module__
            for classes in added
            for custom_class in classes.values()
            if not is_library(custom_class.__module__)
        }
        names = (names & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in names]
        buffer = io.BytesIO()
        pickler = _RecordingPickler(buffer)
        diverting = divert_tensors(pickler, tensor_path) if tensor_path else nullcontext()
        with diverting, _hide_main_module():  # a reference to __main__ must fail here, not in the child
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            try:
                pickler.dump((added, value))
                pickler.dump(dict(pickler.classes))
            except Exception as error:  # a user's __reduce__ may raise anything
                raise pickle.PicklingError(f"Your classes cannot be sent to another process ({error}).") from error
            finally:
                for module in modules:
                    cloudpickle.unregister_pickle_by_value(module)
        _sent_classes.update(pickler.classes)
        self._pickled = buffer.getvalue()

    def load(self) -> T:
        """In the child. Instances of the user's classes that it sends back arrive with the parent's original class."""
        unpickler = pickle.Unpickler(io.BytesIO(self._pickled))
        if self._tensor_path:
            map_tensors(unpickler, self._tensor_path)
        added, value = unpickler.load()
        parent_ids = {custom_class: parent_id for parent_id, custom_class in unpickler.load().items()}
        for registry, classes in zip(REGISTRIES, added, strict=True):
            registry.added.update(classes)

        def reduce_class(_: pickle.Pickler, item: object) -> Any:
            is_sent = isinstance(item, type) and item in parent_ids
            return (_get_sent_class, (parent_ids[item],)) if is_sent else NotImplemented

        ForkingPickler.reducer_override = reduce_class  # type: ignore[method-assign, assignment]
        return value


class _RecordingPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: dict[int, type] = {}

    def reducer_override(self, item: object) -> Any:
        reduced = super().reducer_override(item)
        if isinstance(item, type) and reduced is not NotImplemented:
            self.classes[id(item)] = item
        return reduced


def _get_sent_class(class_id: int) -> type:
    return _sent_classes[class_id]


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """multiprocessing would run the file of `__main__` again in each child."""
    with _start_lock:
        main_module = sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main_module


def _wait_for_parent(on_exit: Callable[[], object]) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    on_exit()
