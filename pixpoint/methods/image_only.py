"""2D only: a network segments each image, and a point takes the label of its nearest view."""

from collections.abc import Iterable
from itertools import batched, product
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pixpoint.methods.base import IMAGE_ONLY, ImageModel, TrainedMethod, ViewWeights, run
from pixpoint.methods.encoder_input import EncoderInput, build_segmenter
from pixpoint.methods.settings.image import Decoder, ImageSettings, SegFormerSettings, SwinSettings
from pixpoint.models.image.pixels import ImageBatch
from pixpoint.models.precision import set_prediction_precision
from pixpoint.models.synchronization import is_asynchronous
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.sampling.image_crops import (
    ImageCrop,
    MapReader,
    collate_crops,
    compute_window_starts,
    get_image_size,
    pad_and_stack,
    sample_labelled_crop,
)
from pixpoint.sampling.training import TrainingData
from pixpoint.sampling.views import average_nearest_views, compute_uniform_weights
from pixpoint.scene import NO_LABEL

_GPU_BATCH_PIXELS = 1 << 22  # in prediction; on a CPU, a batch is no faster than its windows one by one
_MAX_KEPT_FRACTION = 1 / 8  # of the labelled pixels, with `balance`


class ImageOnly(TrainedMethod[ImageSettings], ImageModel):
    paradigm = IMAGE_ONLY
    settings_type = ImageSettings
    image_input_type = EncoderInput
    labels_unseen = False
    class_count_unit = "pixel"
    decoder: ClassVar[Decoder]

    def build(self) -> nn.Module:
        return build_segmenter(self.settings, self.decoder, self.context.pixel_classes)

    def list_components(self, model: nn.Module) -> list[str]:
        return self.image_input.list_components(model) or super().list_components(model)

    def sample(self, data: TrainingData, rng: np.random.Generator) -> tuple[Tensor | ImageBatch, Tensor]:
        crops = [sample_labelled_crop(data, self.settings, rng) for _ in range(self.settings.batch)]
        masks = pad_and_stack([mask for _, mask in crops], NO_LABEL)
        if self.settings.balance:
            masks = torch.from_numpy(
                _subsample_labels(masks.numpy(), data.compute_class_weights("pixel", self.settings.balance), rng)
            )
        return _make_inputs([crop for crop, _ in crops], self.image_input.read_training_tokens), masks

    def prefetch_views(self, scene: PreparedScene, views: Iterable[int]) -> Iterable[int]:
        return scene.prefetch_images(views, self.settings.image_side)

    def segment_image(self, model: Any, scene: PreparedScene, view: int) -> Tensor:
        tile = Tile(scene, np.empty(0, int))
        image = scene.photograph(view, self.settings.image_side)
        read_tokens = self.image_input.make_token_reader(model)
        width, height = get_image_size(image)
        side = self.settings.window
        size = np.minimum((width, height), side)
        total = torch.zeros(self.context.pixel_classes, height, width, device=next(model.parameters()).device)
        weights = (_make_triangular_window(size[1])[:, None] * _make_triangular_window(size[0])).to(total.device)
        corners = product(compute_window_starts(height, side), compute_window_starts(width, side))
        batch_size = max(1, _GPU_BATCH_PIXELS // size.prod()) if is_asynchronous(total.device) else 1
        with set_prediction_precision(self.settings.prediction_precision, model):
            for batch in batched(corners, batch_size):
                crops = [ImageCrop.from_image(tile, view, image, np.array([left, top]), size) for top, left in batch]
                probabilities = run(model, _make_inputs(crops, read_tokens))
                if self.settings.mirror:
                    probabilities += run(model, _make_inputs([crop.mirror() for crop in crops], read_tokens)).flip(3)
                for (top, left), window_probabilities in zip(batch, probabilities, strict=True):
                    total[:, top : top + side, left : left + side] += window_probabilities * weights
        return total.div_(total.sum(dim=0))

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        return average_nearest_views(tile, 1)

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights:
        return compute_uniform_weights(tile, 1)


def _make_inputs(crops: list[ImageCrop], read_tokens: MapReader | None) -> Tensor | ImageBatch:
    """Return (n, height, width, 3) uint8 images, with patch tokens if the encoder is a frozen DINOv2."""
    images = collate_crops(crops, read_tokens)
    return images.pixels if read_tokens is None else images


def _subsample_labels(masks: np.ndarray, class_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep pixel labels in proportion to `class_weights`, since a crop around a pole is still mostly road."""
    labelled = np.flatnonzero(masks != NO_LABEL)
    weights = class_weights.astype(np.float32)[masks.flat[labelled]]
    is_dropped = rng.random(len(labelled), np.float32) * weights.sum() > _MAX_KEPT_FRACTION * len(labelled) * weights
    masks.flat[labelled[is_dropped]] = NO_LABEL
    return masks


def _make_triangular_window(length: int) -> Tensor:
    """Return blending weights that decrease toward both ends, which hides the seams between windows."""
    ramp = torch.arange(1.0, length + 1)
    return torch.minimum(ramp, ramp.flip(0)) / length


class DeepLabV3(ImageOnly):
    """A 2D network on each image."""

    decoder = "deeplabv3"


class DeepLabV3Plus(ImageOnly):
    """A 2D network on each image."""

    decoder = "deeplabv3plus"


class UNet(ImageOnly):
    """A 2D network on each image."""

    decoder = "unet"


class UperNet(ImageOnly):
    """A 2D network on each image."""

    settings_type = SwinSettings
    decoder = "upernet"


class SegFormer(ImageOnly):
    """A 2D network on each image."""

    settings_type = SegFormerSettings
    decoder = "segformer"
