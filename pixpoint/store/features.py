"""Cached features that several jobs share, and the time that they took to compute."""

import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from pixpoint.console import track_progress
from pixpoint.formats.gdal import find_sidecars
from pixpoint.formats.images import read_image
from pixpoint.geometry.threads import map_in_threads
from pixpoint.paging import get_cache_directory
from pixpoint.scene import View, Window
from pixpoint.store.files import build_once, is_complete, read_json, write_json
from pixpoint.store.image_cache import cache_image
from pixpoint.store.keys import hash_files, hash_module, hash_values

_MAP = "map.npy"
_COST = "cost.json"


@dataclass
class FeatureCosts:
    """A row is charged once for each entry that its jobs used, whichever job computed it."""

    used: dict[Path, float] = field(default_factory=dict)  # the seconds that each entry took to compute
    computing: float = 0.0  # the seconds that this process spent on missing entries


_costs = FeatureCosts()


def take_feature_costs() -> FeatureCosts:
    """Return and reset the costs that this process has accumulated."""
    global _costs
    taken = _costs
    _costs = FeatureCosts()
    return taken


def build_features(directory: Path, fill: Callable[[Path], object], waited: float = 0.0) -> None:
    """Call `build_once`, and record its time plus `waited`, the seconds already spent on reading its inputs."""

    def fill_timed(temporary: Path) -> None:
        fill_started = time.perf_counter()
        fill(temporary)
        write_json(temporary / _COST, waited + time.perf_counter() - fill_started)

    if not is_complete(directory):
        started = time.perf_counter()
        build_once(directory, fill_timed)
        _costs.computing += waited + time.perf_counter() - started
    if directory not in _costs.used:
        _costs.used[directory] = read_json(directory / _COST)


def _save_map(encode: Callable[[], np.ndarray], directory: Path) -> None:
    np.save(directory / _MAP, encode())


class FeatureMaps:
    """A cache of one feature map per image, keyed by the image's content and the code of `module`."""

    def __init__(self, weights: str, side: int, module: str) -> None:
        self._key = hash_values(weights, side, hash_module(module), hash_module(read_image.__module__))
        self._directories: dict[tuple[Path, Window | None, int | None], Path] = {}

    def store(self, view: View, encode: Callable[[], np.ndarray]) -> None:
        build_features(self._get_directory(view), partial(_save_map, encode))

    def store_all[T](
        self, views: Sequence[View], read: Callable[[View], T], encode: Callable[[T], np.ndarray], title: str
    ) -> None:
        """Store encode(read(view)) for each view. `read` runs ahead in threads, and only for the missing maps."""

        def read_missing(view: View) -> tuple[View, T | None]:
            return view, None if is_complete(self._get_directory(view)) else read(view)

        def encode_read(view: View, value: T | None) -> np.ndarray:
            return encode(read(view) if value is None else value)

        started = time.perf_counter()
        for view, value in track_progress(map_in_threads(read_missing, views), title, len(views)):
            waited = time.perf_counter() - started
            build_features(self._get_directory(view), partial(_save_map, partial(encode_read, view, value)), waited)
            started = time.perf_counter()

    def read(self, view: View) -> np.ndarray:
        return np.asarray(np.load(self._get_directory(view) / _MAP, mmap_mode="r", allow_pickle=False))

    def recall(self, view: View, encode: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the stored map. If there is none, compute it and cache it in memory only."""
        if not is_complete(self._get_directory(view)):
            return cache_image(self._get_directory(view), encode)
        self.store(view, encode)  # only records the cost
        return self.read(view)

    def _get_directory(self, view: View) -> Path:
        assert view.image is not None
        image_key = view.image, view.window, view.embedded
        if image_key not in self._directories:
            corner = None if view.window is None else (view.window.column, view.window.row)
            files = [view.image, *find_sidecars(view.image)]
            name = hash_values(hash_files(files), astuple(view.camera)[:2], corner, view.embedded)
            self._directories[image_key] = get_cache_directory() / "features" / self._key / name
        return self._directories[image_key]
