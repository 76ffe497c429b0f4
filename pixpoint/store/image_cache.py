"""An in-memory LRU cache of decoded images."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

IMAGE_CACHE_BYTES = 1 << 30
_MAX_IMAGES = 2048

_images: OrderedDict[Hashable, np.ndarray] = OrderedDict()
_on_disk: dict[Hashable, Callable[[], np.ndarray]] = {}


def cache_image(key: Hashable, read: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the cached image of `key`, or call `read`. Decoding an image costs more than a small training step."""
    if key in _on_disk:
        return _on_disk[key]()
    if key not in _images:
        _images[key] = read()
        while len(_images) > _MAX_IMAGES or (
            len(_images) > 1 and sum(p.nbytes for p in _images.values()) > IMAGE_CACHE_BYTES
        ):
            _images.popitem(last=False)
    _images.move_to_end(key)
    return _images[key]


def is_image_cached(key: Hashable) -> bool:
    return key in _images or key in _on_disk


def register_stored_image(key: Hashable, mapped: Callable[[], np.ndarray]) -> None:
    """Serve `key` from disk. It is mapped again at each use, since a mapping holds its file open."""
    _on_disk[key] = mapped


def get_stored_images() -> dict[Hashable, Callable[[], np.ndarray]]:
    """Return the arguments of every `register_stored_image` call so far, for a child process to repeat."""
    return dict(_on_disk)


def clear_image_cache() -> None:
    _images.clear()
    _on_disk.clear()
