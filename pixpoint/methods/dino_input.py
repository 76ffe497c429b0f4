"""The patch tokens of a frozen DINOv2. Each image is encoded once, for all steps, seeds and methods."""

from functools import partial

import torch
from torch import Tensor, nn

from pixpoint.errors import InputError
from pixpoint.methods.base import ImageInput, find_module, tensor
from pixpoint.methods.settings.image import FrozenDinoSettings
from pixpoint.models.image.bilinear import sample_map
from pixpoint.models.image.dino import Dino, get_channel_count
from pixpoint.preparation.tiles import Tile, TilePairs
from pixpoint.sampling.image_crops import MapReader
from pixpoint.sampling.token_cache import TokenCache
from pixpoint.sampling.training import TrainingData
from pixpoint.sampling.views import group_by_view


class DinoInput(ImageInput):
    """The method's network must contain the module of `build_encoder`, so that its checkpoint needs no download."""

    settings: FrozenDinoSettings

    @property
    def channels(self) -> int:
        return get_channel_count(self.settings.dino)

    def build_encoder(self) -> Dino:
        return Dino(self.settings.dino, self.settings.dino_depth, self.settings.dino_antialias)

    def load_pretrained_weights(self, model: nn.Module) -> None:
        _find_dino(model).load_weights(self.settings.dino_weights)

    def describe_pretraining(self) -> str:
        return self.settings.dino_source

    def list_components(self, model: nn.Module) -> list[str]:
        return [f"frozen {_find_dino(model).name} encoder"]

    def prepare_training(self, model: nn.Module, data: TrainingData) -> None:
        dino = _find_dino(model)
        self._token_cache = TokenCache(dino, self.settings.dino_side)
        self._token_cache.store(dino, data.list_mapped_views())

    def make_token_reader(self, model: nn.Module | None) -> MapReader:
        """Return a function from (tile, view) to (rows, columns, channels) tokens.

        With `model`, it encodes uncached images. Without, it reads only the training images, as `sample` must.
        """
        if model is None:
            return self._token_cache.read
        dino = _find_dino(model)
        return partial(TokenCache(dino, self.settings.dino_side).read_or_encode, dino)

    def read_tokens(self, tile: Tile, pairs: TilePairs, model: nn.Module | None = None) -> Tensor:
        """Return (pairs, channels) float32 tokens, interpolated at each pair's pixel. Pass `model` in `predict`."""
        read_map = self.make_token_reader(model)
        positions = tensor(pairs["position"])
        tokens = torch.empty(len(pairs), self.channels)
        for view, pair_index in group_by_view(pairs):
            tokens[pair_index] = sample_map(torch.tensor(read_map(tile, view)), positions[pair_index])
        return tokens


def _find_dino(model: nn.Module) -> Dino:
    dino = find_module(model, Dino)
    if dino is None:
        raise InputError("The network of `build` must contain `self.image_input.build_encoder()` as a submodule.")
    return dino
