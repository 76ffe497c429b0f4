"""Image crops, their augmentations, and batches of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps

from pixpoint.formats.images import resize_mask
from pixpoint.models.image.bilinear import Interpolation, compute_bilinear_weights
from pixpoint.models.image.pixels import PATCH_GRID, ImageBatch, PatchTokens, compute_padded_length
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import NO_LABEL

MapReader = Callable[[Tile, int], np.ndarray]  # a frozen DINOv2's (rows, columns, channels) features of a view

_PADDING_VALUE = 114
_CENTRE_CANDIDATES = 64


@dataclass(frozen=True)
class ImageCrop:
    """A crop with its location in the image, so that cached features of the whole image can follow it."""

    tile: Tile
    view: int
    pixels: np.ndarray  # (height, width, 3) uint8
    origin: np.ndarray  # (2,) its top-left corner, in fractions of the image's width and height
    extent: np.ndarray  # (2,) to the opposite corner; the width is negative if mirrored

    @classmethod
    def from_image(cls, tile: Tile, view: int, image: np.ndarray, corner: np.ndarray, size: np.ndarray) -> Self:
        """`corner` and `size` are in pixels, x first. Columns wrap around the edges, as in a panorama."""
        image_size = get_image_size(image)
        left, top = corner
        rows = image[top : top + size[1]]
        if left >= 0 and left + size[0] <= image_size[0]:
            pixels = rows[:, left : left + size[0]]
        else:
            pixels = rows.take(np.arange(left, left + size[0]), axis=1, mode="wrap")
        return cls(tile, view, pixels, corner / image_size, size / image_size)

    def mirror(self) -> Self:
        origin = self.origin + self.extent * (1, 0)
        # Copying a reversed view, three bytes at a time, takes three times as long.
        pixels = np.asarray(ImageOps.mirror(Image.fromarray(self.pixels)))
        return replace(self, pixels=pixels, origin=origin, extent=self.extent * (-1, 1))

    def jitter_colours(self, strength: float, rng: np.random.Generator) -> Self:
        image = Image.fromarray(self.pixels)
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(rng.uniform(1 - strength, 1 + strength))
        return replace(self, pixels=np.asarray(image))

    def resize(self, size: tuple[int, int]) -> Self:
        return replace(self, pixels=np.asarray(Image.fromarray(self.pixels).resize(size, Image.Resampling.BILINEAR)))

    def compute_position(self, xy: np.ndarray) -> np.ndarray:
        """Convert (n, 2) pixels of the crop to fractions of the image's width and height."""
        position = self.origin + xy * (self.extent / get_image_size(self.pixels))
        if self.tile.view(self.view).camera.wraps:
            position[:, 0] %= 1
        return position


def get_image_size(image: np.ndarray) -> np.ndarray:
    """Return (width, height)."""
    return np.array(image.shape[1::-1])


def pad_and_stack(arrays: Sequence[np.ndarray], fill: int) -> torch.Tensor:
    """Return (n, height, width, ...) uint8, with each array padded on the right and at the bottom."""
    width, height = np.max([get_image_size(array) for array in arrays], axis=0)
    result = np.full((len(arrays), height, width, *arrays[0].shape[2:]), fill, np.uint8)
    for padded, array in zip(result, arrays, strict=True):
        padded[: array.shape[0], : array.shape[1]] = array
    return torch.from_numpy(result)


def collate_crops(crops: Sequence[ImageCrop], read_tokens: MapReader | None) -> ImageBatch:
    pixels = pad_and_stack([crop.pixels for crop in crops], _PADDING_VALUE)
    if read_tokens is None:
        return ImageBatch(pixels)
    rows, columns = (
        np.arange(PATCH_GRID / 2, compute_padded_length(length), PATCH_GRID) for length in pixels.shape[1:3]
    )
    grid = np.stack(np.meshgrid(columns, rows), axis=2).reshape(-1, 2)
    return ImageBatch(
        pixels,
        gather_patch_tokens([(read_tokens(crop.tile, crop.view), crop.compute_position(grid)) for crop in crops]),
    )


def gather_patch_tokens(reads: Sequence[tuple[np.ndarray, np.ndarray]]) -> PatchTokens:
    """For (token map, positions) pairs, return only the tokens that bilinear interpolation reads, with its weights."""
    tokens, cells, weights = [], [], []
    token_count = 0
    for features, position in reads:
        interpolation = compute_bilinear_weights(torch.from_numpy(position), *features.shape[:2])
        table = features.reshape(-1, features.shape[2])
        is_used = np.zeros(len(table), bool)
        is_used[interpolation.cells.numpy()] = True
        tokens.append(table[is_used])
        cells.append(torch.from_numpy(np.cumsum(is_used) - 1 + token_count)[interpolation.cells])
        weights.append(interpolation.weights)
        token_count += len(tokens[-1])
    all_tokens = torch.from_numpy(np.concatenate(tokens))  # torch.cat refuses float16 under a CPU's autocast
    return PatchTokens(all_tokens, Interpolation(torch.cat(cells), torch.cat(weights)))


def compute_window_starts(length: int, window: int) -> np.ndarray:
    """Return evenly spaced windows that cover `length` and overlap by at least a quarter."""
    count = 1 + int(np.ceil(max(length - window, 0) / (0.75 * window)))
    return np.linspace(0, max(length - window, 0), count).round().astype(int)


class LabelledCropSettings(Protocol):
    image_side: int | None
    crop: tuple[int, int]
    zoom: tuple[float, float]
    balance: float
    colour_jitter: float


def sample_labelled_crop(
    data: TrainingData, settings: LabelledCropSettings, rng: np.random.Generator
) -> tuple[ImageCrop, np.ndarray]:
    """Return a randomly zoomed, mirrored and colour-jittered crop around a labelled pixel, and its mask."""
    label = data.sample_pixel_class(rng, settings.balance) if settings.balance else None
    pixels, mask, tile, view = data.sample_image(rng, settings.image_side, label)
    image_size = get_image_size(mask)
    zoom = np.exp(rng.uniform(*np.log(settings.zoom)))
    span = np.clip(np.round(np.array(settings.crop) / zoom).astype(int), 1, image_size)
    left, top = corner = np.clip(_sample_labelled_pixel(mask, label, rng) - rng.integers(span), 0, image_size - span)
    width, height = np.clip(np.ceil(span * zoom + 1).astype(int), 1, settings.crop).tolist()
    crop = ImageCrop.from_image(tile, view, pixels, corner, span).resize((width, height))
    crop = crop.jitter_colours(settings.colour_jitter, rng)
    mask = resize_mask(mask[top : top + span[1], left : left + span[0]], (width, height))
    return (crop.mirror(), mask[:, ::-1]) if rng.random() < 0.5 else (crop, mask)


def _sample_labelled_pixel(mask: np.ndarray, label: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return (column, row) of a pixel of `label` if the mask has one, and otherwise preferably of any labelled one."""
    candidates = rng.integers(get_image_size(mask), size=(_CENTRE_CANDIDATES, 2))
    indices = np.empty(0, int) if label is None else np.flatnonzero(mask == label)
    if not len(indices):
        return candidates[np.argmax(mask[candidates[:, 1], candidates[:, 0]] != NO_LABEL)]
    row, column = divmod(rng.choice(indices), mask.shape[1])
    return np.array([column, row])
