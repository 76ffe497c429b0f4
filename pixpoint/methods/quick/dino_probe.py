"""dino-probe: a linear classifier on frozen DINOv2 tokens and pixel colours, trained on labelled points."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pixpoint.methods.base import IMAGE_ONLY, ImageModel, ViewWeights, move_to_model
from pixpoint.methods.dino_input import DinoInput
from pixpoint.methods.quick.base import QuickMethod
from pixpoint.methods.settings.quick import DinoProbeSettings
from pixpoint.methods.smoothing import smooth_predicted_rows
from pixpoint.models.probes import ProbeNetwork
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.sampling.probe_features import (
    COLOUR_WIDTH,
    build_blur_pyramid,
    compute_colour_features,
    lift_probe_features,
)
from pixpoint.sampling.views import average_nearest_views, compute_uniform_weights


class ProbeInput(DinoInput):
    settings: DinoProbeSettings
    colour_width = COLOUR_WIDTH

    def lift_features(self, model: ProbeNetwork, tile: Tile) -> Tensor:
        """Return (points, channels + colour_width): the mean over each point's nearest views."""
        settings = self.settings
        return lift_probe_features(
            tile, self.make_token_reader(model), self.channels, settings.dino_side, settings.views
        )


class DinoProbe(QuickMethod[DinoProbeSettings], ImageModel):
    """A linear probe on image features."""

    paradigm = IMAGE_ONLY
    settings_type = DinoProbeSettings
    image_input_type = ProbeInput
    reads_geometry = False
    labels_unseen = False
    class_count_unit = "seen"

    def prefetch_views(self, scene: PreparedScene, views: Iterable[int]) -> Iterable[int]:
        return scene.prefetch_images(views, self.settings.dino_side)

    def segment_image(self, model: ProbeNetwork, scene: PreparedScene, view: int) -> Tensor:
        """The probe is linear, so tokens are projected to logits before they are upsampled to pixels."""
        image = scene.photograph(view, self.settings.dino_side)
        size = image.shape[:2]
        tokens = torch.tensor(self.image_input.make_token_reader(model)(Tile(scene, np.empty(0, int)), view))
        tokens, levels = move_to_model((tokens, build_blur_pyramid(image)), model)
        token_weights, colour_weights, bias = model.probes.fold_image_probe()
        colours = compute_colour_features([_upsample_map(level, size) for level in levels])
        logits = _upsample_map(tokens.float() @ token_weights, size) + colours @ colour_weights + bias
        pixel_only_count = self.context.pixel_classes - self.context.classes  # no point has these classes
        return functional.pad(logits.float().softmax(dim=2), (0, pixel_only_count)).permute(2, 0, 1)

    def predict(self, model: ProbeNetwork, tile: Tile) -> np.ndarray:
        return smooth_predicted_rows(average_nearest_views(tile, self.settings.views), tile, self.smoothing_cell_metres)

    def view_weights(self, model: ProbeNetwork, tile: Tile) -> ViewWeights:
        return compute_uniform_weights(tile, self.settings.views)


def _upsample_map(values: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (rows, columns, channels) to (*size, channels)."""
    return functional.interpolate(values.float().permute(2, 0, 1)[None], size, mode="bilinear")[0].permute(1, 2, 0)
