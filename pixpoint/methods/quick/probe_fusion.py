"""probe-fusion: the geometric mean of geometry-mlp and dino-probe."""

from typing import Any

from pixpoint.methods.base import FUSION, ViewWeights
from pixpoint.methods.quick.base import QuickMethod
from pixpoint.methods.quick.dino_probe import ProbeInput
from pixpoint.methods.settings.quick import ProbeFusionSettings
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.views import compute_inverse_distance_weights


class ProbeFusion(QuickMethod[ProbeFusionSettings]):
    """The geometric mean of an MLP on point features and a linear probe on image features."""

    paradigm = FUSION
    settings_type = ProbeFusionSettings
    image_input_type = ProbeInput

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights:
        pairs = tile.pairs(self.settings.views)
        return pairs, compute_inverse_distance_weights(pairs)
