"""A frozen DINOv2's patch tokens of whole images. All methods with the same weights and side share them."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from torch import Tensor

from pixpoint.formats.images import read_image
from pixpoint.models.image.dino import Dino, resize_to_patches
from pixpoint.paging import get_cache_directory
from pixpoint.preparation.tiles import Tile
from pixpoint.scene import View
from pixpoint.store.features import FeatureMaps


class TokenCache:
    """Maps are (rows, columns, channels) float16. This object holds no network, so it can be sent to data loaders."""

    def __init__(self, dino: Dino, side: int) -> None:
        self._side = side
        self._maps = FeatureMaps(dino.digest, side, Dino.__module__)

    def store(self, dino: Dino, views: Iterable[tuple[Tile, int]]) -> None:
        """Encode each image once, for all steps, seeds and methods."""
        all_views = [tile.view(index) for tile, index in views]
        self._maps.store_all(all_views, self._read_pixels, dino.encode_pixels, "Encoding images")

    def read(self, tile: Tile, view: int) -> np.ndarray:
        return self._maps.read(tile.view(view))

    def read_or_encode(self, dino: Dino, tile: Tile, view: int) -> np.ndarray:
        """Return the stored map, or encode the image. The result is stored only if the scene itself is in the cache."""
        encode = partial(self._encode, dino, tile, view)
        if tile._scene.directory.is_relative_to(get_cache_directory()):
            self._maps.store(tile.view(view), encode)
        return self._maps.recall(tile.view(view), encode)

    def _read_pixels(self, view: View) -> Tensor:
        return resize_to_patches(read_image(view, self._side), self._side)

    def _encode(self, dino: Dino, tile: Tile, view: int) -> np.ndarray:
        return dino.encode(tile.photograph(view, self._side), self._side)
