"""JIT compilation of kernels, and the thread pool that runs them.

Kernels release the GIL and run on a plain pool. Numba's own pool would spin against torch's and is not fork-safe.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

import numba

from pixpoint.import_graph import find_source_files
from pixpoint.paging import iterate_chunks


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, and cache the machine code on disk."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(_append_source_hash(function)))


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a function that allocates nothing. It is inlined and may use fused multiply-add.

    Reference counting is disabled, since threads would contend for the counters.
    """
    options: dict[str, Any] = {"_nrt": False, "fastmath": {"contract", "arcp", "nsz"}, "forceinline": True}
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(_append_source_hash(function)))


def _append_source_hash[F: Callable[..., Any]](function: F) -> F:
    """Make numba's cache key depend on the source of every pixpoint module that `function` can inline.

    Numba keys its cache by the function's name, and only checks the function's own file for changes.
    """
    sources = (path.read_bytes() for path in find_source_files(function.__module__).values())
    function.__qualname__ += f"_{zlib.crc32(b''.join(sources)):08x}"
    return function


def get_thread_count() -> int:
    """The count is capped, since each thread may hold a large image."""
    return min(16, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """Yield `function(item)` in the order of `items`, with at most 2 * `workers` results pending."""
    workers = workers or get_thread_count()
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_chunks_in_threads(function: Callable[[slice], object], count: int, size: int = 1 << 14) -> None:
    for _ in map_in_threads(function, iterate_chunks(count, size)):
        pass
