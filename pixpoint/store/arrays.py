"""Named arrays in HDF5."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pixpoint.errors import wrap_read_errors
from pixpoint.paging import iterate_chunks, map_chunks, map_file

_OPEN_FILES = 16  # a mapping holds its file open, and each of eight loaders has its own
_ALIGNMENT = 64  # bytes. To take a few rows of an array that is not aligned, NumPy first copies all of it.


class _DeferredErrorFile(io.FileIO):
    """Records write errors instead of raising them: HDF5 cannot close a file after one, and crashes the process."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        with self._record_failure():
            while len(remaining) and not self.failure:
                remaining = remaining[super().write(remaining) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._record_failure():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error


@contextmanager
def create_hdf5_file(path: Path) -> Iterator[h5py.File]:
    with _DeferredErrorFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w", alignment_threshold=1, alignment_interval=_ALIGNMENT) as file:
                yield file
        finally:
            if raw.failure:
                raise OSError(raw.failure.errno, f"Cannot write {path}: {raw.failure.strerror}")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray | None], compress: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_hdf5_file(path) as file:
        for name, values in arrays.items():
            if values is not None:
                compression = "gzip" if compress and values.size else None
                dataset = file.create_dataset(name, values.shape, values.dtype, compression=compression)
                for chunk in iterate_chunks(len(values)):
                    dataset[chunk] = values[chunk]


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with wrap_read_errors(path, "an HDF5 file"), h5py.File(path, "r", locking=False) as file:
        return {name: map_chunks(lambda chunk: chunk[()], dataset) for name, dataset in file.items()}


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """Memory-map the arrays of an uncompressed file, so that a tile reads only the pages that it touches."""
    status = path.stat()
    return _map_arrays(path, status.st_ino, status.st_mtime_ns)


def clear_mappings() -> None:
    """Unmap all files. A deleted file occupies disk space for as long as it is mapped."""
    _map_arrays.cache_clear()


@lru_cache(maxsize=_OPEN_FILES)
def _map_arrays(path: Path, *version: int) -> dict[str, np.ndarray]:
    layout = _read_layout(path, *version)
    with wrap_read_errors(path, "an HDF5 file"), path.open("rb") as file:
        mapping = map_file(file)
        return {name: np.ndarray(shape, dtype, mapping, offset) for name, shape, dtype, offset in layout}


@lru_cache(maxsize=1 << 17)
def _read_layout(path: Path, *_version: int) -> list[tuple[str, tuple[int, ...], np.dtype, int]]:
    """Return each array's name, shape, dtype and offset, with which the file is remapped without slow HDF5 calls."""
    with wrap_read_errors(path, "an HDF5 file"), h5py.File(path, "r", locking=False) as file:
        return [(name, data.shape, data.dtype, data.id.get_offset() or 0) for name, data in file.items()]
