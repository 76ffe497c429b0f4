"""Adapts any encoder to the five feature levels that decoders and feature fusion read."""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pixpoint.errors import InputError
from pixpoint.models.image.dino import DINO_SIZES, PATCH_SIZE, Dino
from pixpoint.models.image.encoders import EncoderConfig, build_conv_block, make_encoder
from pixpoint.models.image.pixels import (
    IMAGENET,
    PATCH_GRID,
    ColourStatistics,
    ImageBatch,
    PatchTokens,
    normalize_and_pad,
)

_DINO_WIDTHS = (16, 32, 96)  # at strides of 2, 4 and PATCH_GRID
_PROBE_IMAGE_SIDE = 224  # of the image that measures the widths and strides of a user's encoder


def build_token_projection(channels: int, width: int) -> nn.Module:
    """Return the trained layers on top of DINOv2's tokens."""
    return nn.Sequential(nn.BatchNorm1d(channels, affine=False), nn.Dropout(0.2), nn.Linear(channels, width))


def resize_map(level: Tensor, size: tuple[int, int]) -> Tensor:
    if level.shape[2:] == size:
        return level
    if not level.shape[1]:
        return level.new_empty(len(level), 0, *size)
    if level.shape[2] > size[0]:
        return functional.adaptive_avg_pool2d(level, size)
    return functional.interpolate(level, size, mode="bilinear")


class DinoNeck(nn.Module):
    """Adds two finer maps from small convolutions to DINOv2's single coarse one, for edges and thin objects."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half, quarter, width = _DINO_WIDTHS
        self.halve = nn.Sequential(*build_conv_block(3, half, 2))
        self.quarter = nn.Sequential(*build_conv_block(half, quarter, 2))
        self.project = build_token_projection(channels, width)

    def forward(self, images: Tensor, dino: Dino, patches: PatchTokens | None) -> list[Tensor]:
        count, _, height, width = images.shape
        grid = height // PATCH_GRID, width // PATCH_GRID
        if patches is None:
            whole_patches = PATCH_SIZE * round(height / PATCH_SIZE), PATCH_SIZE * round(width / PATCH_SIZE)
            tokens = dino.compute_patch_tokens(functional.interpolate(images, whole_patches, mode="bilinear"))
            projected = self.project(tokens.flatten(0, 2)).unflatten(0, tokens.shape[:3])
            coarse = resize_map(projected.permute(0, 3, 1, 2), grid)
        else:
            interpolated = patches.interpolation.apply(self.project(patches.tokens.float()))
            coarse = interpolated.unflatten(0, (count, *grid)).permute(0, 3, 1, 2)
        half = self.halve(images)
        return [half, self.quarter(half), coarse]


class Normalisation(nn.Module):
    """Normalizes with the encoder's colour statistics, which are stored with its weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, colours: ColourStatistics) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(colours.mean))
        self.register_buffer("deviation", torch.tensor(colours.deviation))
        self.register_load_state_dict_pre_hook(_default_to_imagenet)

    def forward(self, pixels: Tensor) -> Tensor:
        return normalize_and_pad(pixels, self.mean, self.deviation)


def _default_to_imagenet(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    """Models of format 1 were trained with ImageNet's statistics, and do not store them."""
    state.setdefault(f"{prefix}mean", torch.tensor(IMAGENET.mean))
    state.setdefault(f"{prefix}deviation", torch.tensor(IMAGENET.deviation))


class ImageLevels(nn.Module):
    """The base class of networks with an encoder. Only the weights under `encoder` count as pretrained."""

    def __init__(self, config: EncoderConfig, output_stride: int = 32) -> None:
        super().__init__()
        self.frozen = config.frozen
        self.strides = [min(2**level, output_stride) for level in range(6)]  # level 0 is the image
        self.normalisation = Normalisation(config.colours)
        self.neck: DinoNeck | None = None
        self.map_indices: list[int] = []  # for levels 1 to 5; empty if the encoder outputs the levels itself
        self.encoder: nn.Module
        if config.custom_type is not None:
            self.encoder = config.custom_type()
            self._assign_levels(*_measure_encoder_outputs(self.encoder))
        elif config.name in DINO_SIZES:
            self.encoder = Dino(config.name, config.dino_depth, config.dino_antialias).requires_grad_(not config.frozen)
            self.neck = DinoNeck(DINO_SIZES[config.name][0])
            self._assign_levels(list(_DINO_WIDTHS), [2, 4, PATCH_GRID])
        else:
            self.encoder = make_encoder(config.name, config.widths, output_stride, config.dino_antialias)
            self.channels: list[int] = list(self.encoder.out_channels)  # type: ignore[arg-type]
        if config.frozen:
            self.encoder.requires_grad_(False).eval()

    @property
    def frozen_dino(self) -> Dino | None:
        """If not None, image batches carry its cached tokens."""
        return self.encoder if self.frozen and isinstance(self.encoder, Dino) else None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen:
            self.encoder.eval()
        return self

    def compute_levels(self, batch: ImageBatch) -> list[Tensor]:
        """Return the padded image, then five maps of widths `channels` that cover it at the encoder's resolutions."""
        images = self.normalisation(batch.pixels)
        maps = self.encoder(images) if self.neck is None else self.neck(images, self.encoder, batch.patches)
        if not self.map_indices:
            return maps
        maps = [maps] if isinstance(maps, Tensor) else maps
        return [images, *(maps[index] for index in self.map_indices)]

    def find_first_equal_level(self, level: int) -> int:
        """An encoder with fewer than five maps uses one for several levels."""
        return self.map_indices.index(self.map_indices[level - 1]) + 1 if self.map_indices else level

    def _assign_levels(self, widths: list[int], strides: list[float]) -> None:
        """Assign to each level the map with the nearest stride; on a tie, the deepest."""
        deepest_first = range(len(widths))[::-1]
        self.map_indices = [
            min(deepest_first, key=lambda index: abs(math.log2(strides[index]) - level)) for level in range(1, 6)
        ]
        self.channels = [3, *(widths[index] for index in self.map_indices)]


@torch.no_grad()
def _measure_encoder_outputs(encoder: nn.Module) -> tuple[list[int], list[float]]:
    output = encoder.eval()(torch.zeros(1, 3, _PROBE_IMAGE_SIDE, _PROBE_IMAGE_SIDE))
    encoder.train()
    maps = list(output) if isinstance(output, list | tuple) else [output]
    if not maps or not all(isinstance(level, Tensor) and level.ndim == 4 for level in maps):
        actual = [tuple(level.shape) if isinstance(level, Tensor) else type(level).__name__ for level in maps]
        raise InputError(
            f"The encoder {type(encoder).__name__} must return one map of (n, channels, rows, columns) or a list of "
            f"them. It returned {actual}."
        )
    return [level.shape[1] for level in maps], [_PROBE_IMAGE_SIDE / level.shape[2] for level in maps]
