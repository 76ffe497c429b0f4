"""Training images that are decoded once and memory-mapped from the cache, so that a batch reads only its crops."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pixpoint.formats.images import limit_image_size, read_image
from pixpoint.preparation.tiles import Tile
from pixpoint.scene import View
from pixpoint.store.features import FeatureMaps
from pixpoint.store.image_cache import register_stored_image

_MIN_SOURCE_PIXELS = 2_000_000
_MAX_CACHED_PIXELS = 6_000_000  # after scaling


def cache_decoded_images(views: Sequence[tuple[Tile, int]], side: int | None) -> None:
    """Until the job ends, `tile.photograph(view, side)` returns the same pixels without decoding them."""
    cache = FeatureMaps("pixels", side or 0, read_image.__module__)
    all_views = [tile.view(index) for tile, index in views]
    cache.store_all(all_views, partial(read_image, max_side=side), np.asarray, "Decoding images")
    for (tile, index), view in zip(views, all_views, strict=True):
        register_stored_image((tile._scene.directory, index, side), partial(cache.read, view))


def is_worth_caching(view: View, side: int | None) -> bool:
    """Whether the image is slow to decode, and small enough to store uncompressed."""
    camera = view.camera
    width, height = limit_image_size((camera.width, camera.height), side)
    return camera.width * camera.height >= _MIN_SOURCE_PIXELS and width * height <= _MAX_CACHED_PIXELS
