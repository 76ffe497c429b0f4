"""The image encoder that `settings.encoder` names: its construction, pretrained weights and caches."""

from functools import partial

from torch import nn

from pixpoint.methods.base import ImageInput, find_module
from pixpoint.methods.settings.components import ENCODERS
from pixpoint.methods.settings.image import Decoder, DecoderSettings, EncoderSettings
from pixpoint.models.image.dino import Dino
from pixpoint.models.image.encoders import EncoderConfig, describe_weights, load_encoder_weights
from pixpoint.models.image.levels import ImageLevels
from pixpoint.models.image.segmenter import DecoderConfig, Segmenter
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.decoded_images import cache_decoded_images, is_worth_caching
from pixpoint.sampling.image_crops import MapReader
from pixpoint.sampling.token_cache import TokenCache
from pixpoint.sampling.training import TrainingData

_DECODED_IMAGE_DEVICES = ("cuda",)  # on a CPU, a step takes far longer than decoding its images


class EncoderInput(ImageInput):
    """If the encoder is a frozen DINOv2, each image is encoded once, and crops carry its cached patch tokens."""

    settings: EncoderSettings
    read_training_tokens: MapReader | None = None

    def load_pretrained_weights(self, model: nn.Module) -> None:
        owner = find_module(model, ImageLevels) or model
        load_encoder_weights(owner.get_submodule("encoder"), make_encoder_config(self.settings), self.settings.weights)

    def describe_pretraining(self) -> str:
        return describe_weights(make_encoder_config(self.settings), self.settings.weights)

    def list_components(self, model: nn.Module) -> list[str]:
        levels = find_module(model, ImageLevels)
        if levels is None:  # a subclass's own network
            return []
        is_trained = any(parameter.requires_grad for parameter in levels.encoder.parameters())
        components = [f"{'trained' if is_trained else 'frozen'} {self.settings.encoder} encoder"]
        if (segmenter := find_module(model, Segmenter)) is not None:
            components.append(type(segmenter.network.decoder).__name__.replace("Decoder", " decoder"))
        return components

    def list_training_views(self, data: TrainingData) -> list[tuple[Tile, int]]:
        return data.list_masked_views()

    def prepare_training(self, model: nn.Module, data: TrainingData) -> None:
        views = self.list_training_views(data)
        if (dino := _find_frozen_dino(model)) is not None:
            token_cache = TokenCache(dino, self.settings.dino_side)
            token_cache.store(dino, views)
            self.read_training_tokens = token_cache.read
        if next(model.parameters()).device.type in _DECODED_IMAGE_DEVICES:
            side = self.settings.image_side
            cache_decoded_images(
                [(tile, view) for tile, view in views if is_worth_caching(tile.view(view), side)], side
            )

    def make_token_reader(self, model: nn.Module) -> MapReader | None:
        """Return the prediction-time counterpart of `read_training_tokens`, which encodes uncached images."""
        dino = _find_frozen_dino(model)
        return None if dino is None else partial(TokenCache(dino, self.settings.dino_side).read_or_encode, dino)


def make_encoder_config(settings: EncoderSettings) -> EncoderConfig:
    plugin = ENCODERS.load(settings.encoder) if settings.encoder in ENCODERS.entries else None
    return EncoderConfig(
        settings.encoder, settings.encoder_widths, settings.frozen, settings.dino_depth, plugin, settings.dino_antialias
    )


def build_segmenter(settings: DecoderSettings, decoder: Decoder, class_count: int) -> Segmenter:
    choice = DecoderConfig(decoder, settings.decoder_width, settings.output_stride, settings.atrous_rates)
    return Segmenter(make_encoder_config(settings), choice, class_count)


def _find_frozen_dino(model: nn.Module) -> Dino | None:
    levels = find_module(model, ImageLevels)
    return None if levels is None else levels.frozen_dino
