"""Logits per pixel: a decoder of segmentation-models-pytorch on any encoder."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from segmentation_models_pytorch.base import SegmentationHead, initialization
from segmentation_models_pytorch.decoders.deeplabv3.decoder import DeepLabV3Decoder, DeepLabV3PlusDecoder
from segmentation_models_pytorch.decoders.segformer.decoder import SegformerDecoder
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from segmentation_models_pytorch.decoders.upernet.decoder import UPerNetDecoder
from torch import Tensor, nn

from pixpoint.errors import InputError
from pixpoint.models.image.cpu_convolutions import autocast_on_cpu, guard_convolutions
from pixpoint.models.image.encoders import EncoderConfig
from pixpoint.models.image.levels import ImageLevels, resize_map
from pixpoint.models.image.pixels import ImageBatch

_DEEPLAB_STRIDES = {"deeplabv3": 8, "deeplabv3plus": 16}  # as published
_ASPP_DROPOUT = 0.1
_DEPTH = 5


@dataclass(frozen=True)
class DecoderConfig:
    name: str
    width: int = 256
    output_stride: int | None = None  # this and the rates are DeepLab's
    atrous_rates: Sequence[int] = (12, 24, 36)

    @property
    def last_stride(self) -> int:
        if self.name not in _DEEPLAB_STRIDES:
            return 32
        if self.output_stride not in (None, 8, 16):
            raise InputError(f"output_stride={self.output_stride}, but {self.name} takes 8 or 16.")
        return self.output_stride or _DEEPLAB_STRIDES[self.name]


class _EncoderDecoder(ImageLevels):
    def __init__(self, encoder: EncoderConfig, decoder: DecoderConfig, class_count: int) -> None:
        super().__init__(encoder, decoder.last_stride)
        self.decoder, self.segmentation_head = _build_decoder_and_head(decoder, self.channels, class_count)
        initialization.initialize_decoder(self.decoder)
        initialization.initialize_head(self.segmentation_head)

    def forward(self, batch: ImageBatch) -> Tensor:
        levels = self.compute_levels(batch)
        height, width = levels[0].shape[2:]
        sizes = [(height // stride, width // stride) for stride in self.strides]
        return self.segmentation_head(self.decoder(list(map(resize_map, levels, sizes))))


class Segmenter(nn.Module):
    def __init__(self, encoder: EncoderConfig, decoder: DecoderConfig, class_count: int) -> None:
        super().__init__()
        self.network = _EncoderDecoder(encoder, decoder, class_count)
        self.network.to(memory_format=torch.channels_last)
        guard_convolutions(self.network)
        for module in self.network.modules():
            if isinstance(module, nn.Upsample) and module.align_corners:
                module.align_corners = False  # else labels shift by an amount that depends on the crop's size

    def forward(self, images: Tensor | ImageBatch) -> Tensor:
        """Return (n, classes, height, width) logits from (n, height, width, 3) uint8 images of any size."""
        batch = ImageBatch(images) if isinstance(images, Tensor) else images
        height, width = batch.pixels.shape[1:3]
        with autocast_on_cpu(batch.pixels):
            return self.network(batch)[..., :height, :width]


def _build_decoder_and_head(
    config: DecoderConfig, channels: list[int], class_count: int
) -> tuple[nn.Module, nn.Module]:
    width = config.width
    if config.name == "unet":
        widths = [max(width >> level, 8) for level in range(_DEPTH)]
        return UnetDecoder(channels, widths), SegmentationHead(widths[-1], class_count, kernel_size=3)
    decoder: nn.Module
    stride = 4  # of the decoder's output
    if config.name == "deeplabv3":
        decoder = DeepLabV3Decoder(channels[-1], width, config.atrous_rates, False, _ASPP_DROPOUT)
        stride = config.last_stride
    elif config.name == "deeplabv3plus":
        rates = config.atrous_rates
        decoder = DeepLabV3PlusDecoder(channels, _DEPTH, width, rates, config.last_stride, True, _ASPP_DROPOUT)
    elif config.name == "upernet":
        decoder = UPerNetDecoder(channels, _DEPTH, width)
    else:
        decoder = SegformerDecoder(channels, _DEPTH, width)
    return decoder, SegmentationHead(width, class_count, kernel_size=1, upsampling=stride)
