"""Per-point arrays in bounded memory.

Beyond MEMORY_BUDGET they are memory-mapped scratch files, processed in chunks. Algorithms still see one whole array, so
no result depends on the chunk size.
"""

import mmap
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

CHUNK_ROWS = 1 << 20
MEMORY_BUDGET = 2 << 30  # bytes, for all such arrays together
_RELEASE_SECONDS = 0.2

_in_memory: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()
_mappings: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
_lock = threading.Lock()
_releaser: threading.Thread | None = None


def get_cache_directory() -> Path:
    if configured := os.environ.get("PIXPOINT_CACHE"):
        return Path(configured).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pixpoint"


def iterate_chunks(count: int, rows: int | None = None) -> Iterator[slice]:
    size = min(rows or CHUNK_ROWS, CHUNK_ROWS)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def allocate_zeros(shape: int | Sequence[int], dtype: DTypeLike) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size <= MEMORY_BUDGET >> 10:
        return np.zeros(shape, dtype)
    with _lock:
        if size <= (MEMORY_BUDGET - sum(array.nbytes for array in _in_memory.values())) // 3:
            array = np.zeros(shape, dtype)
            _in_memory[id(array)] = array
            return array
    with _create_scratch_file() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, not a crash at some later write
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        return np.ndarray(shape, dtype, map_file(file, writable=True))


def map_chunks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Return `function(*arrays)`, computed in chunks. `function` must treat each row independently."""
    count = len(arrays[0])
    if count <= CHUNK_ROWS:
        return function(*arrays)
    result = None
    for chunk in iterate_chunks(count):
        values = function(*(array[chunk] for array in arrays))
        if result is None:
            result = allocate_zeros((count, *values.shape[1:]), values.dtype)
        result[chunk] = values
    assert result is not None
    return result


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return map_chunks(lambda indices: np.take(array, indices, axis=0), rows)


def find_rows(predicate: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    rows = AppendableArray()
    for chunk in iterate_chunks(max(len(arrays[0]), 1)):
        rows.append((np.flatnonzero(predicate(*(array[chunk] for array in arrays))) + chunk.start).astype(np.int32))
    return rows.array()


def count_values(values: np.ndarray, length: int) -> np.ndarray:
    """Return how often each integer in range(length) occurs in `values`."""
    counts = (np.bincount(values[chunk], minlength=length)[:length] for chunk in iterate_chunks(len(values)))
    return sum(counts, np.zeros(length, np.int64))


def subsample_evenly(array: np.ndarray, count: int) -> np.ndarray:
    """Return about `count` evenly spaced rows."""
    return array[:: max(1, len(array) // count)]


class AppendableArray:
    """Collects rows whose total number is not known in advance."""

    def __init__(self) -> None:
        self._chunks: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._row_count = 0

    def append(self, rows: np.ndarray) -> None:
        self._empty, self._row_count = rows[:0].copy(), self._row_count + len(rows)
        self._chunks.append(rows)
        if self._file or self._row_count * rows[:1].nbytes > MEMORY_BUDGET // 12:
            self._file = self._file or _create_scratch_file()
            self._file.writelines(np.ascontiguousarray(chunk).data for chunk in self._chunks if chunk.size)
            self._chunks.clear()

    def array(self) -> np.ndarray:
        shape = self._row_count, *self._empty.shape[1:]
        if self._file is None:
            joined = np.concatenate(self._chunks, out=allocate_zeros(shape, self._empty.dtype))
            self._chunks.clear()
            return joined
        with self._file as file:
            file.flush()
            return np.ndarray(shape, self._empty.dtype, map_file(file, writable=True))


def map_file(file: IO[bytes], writable: bool = False) -> mmap.mmap:
    global _releaser
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
    if len(mapping) > MEMORY_BUDGET // 16 and hasattr(mmap, "MADV_DONTNEED"):
        with _lock:
            _mappings.add(mapping)
            if _releaser is None or not _releaser.is_alive():
                _releaser = threading.Thread(target=_release_pages, daemon=True)
                _releaser.start()
    return mapping


def _create_scratch_file() -> IO[bytes]:
    (directory := get_cache_directory() / "scratch").mkdir(parents=True, exist_ok=True)  # /tmp is often a RAM disk
    return tempfile.TemporaryFile(dir=directory)


def _release_pages() -> None:
    """Return touched pages to the system's file cache, so that they do not count against a memory limit."""
    while _release_once():
        time.sleep(_RELEASE_SECONDS)


def _release_once() -> bool:
    with _lock:
        mappings = list(_mappings)
    for mapping in mappings:
        mapping.madvise(mmap.MADV_DONTNEED)
    return bool(mappings)
