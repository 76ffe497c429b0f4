"""Late fusion: the logits of a 3D network, plus the mean over views of a 2D network's logits."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from pixpoint.methods.base import FUSION
from pixpoint.methods.crop_input import CropInput
from pixpoint.methods.encoder_input import build_segmenter
from pixpoint.methods.settings.fusion import LateFusionSettings
from pixpoint.methods.sparse import SparseMethod
from pixpoint.models.fusion.lifters import LogitLifter
from pixpoint.models.fusion.networks import LateFusionNetwork
from pixpoint.models.weights import load_matching_weights


class LateFusion(SparseMethod[LateFusionSettings]):
    """The logits of a 2D and a 3D network are fused."""

    paradigm = FUSION
    settings_type = LateFusionSettings
    image_input_type = CropInput

    def build(self) -> nn.Module:
        point_network = self.build_point_network()
        segmenter = build_segmenter(self.settings, self.settings.decoder, self.context.pixel_classes)
        return LateFusionNetwork(point_network, LogitLifter(segmenter, self.context.classes), self.heads)

    @classmethod
    def get_source_methods(cls, settings: LateFusionSettings) -> tuple[str, ...]:
        return ("res16unet", settings.decoder) if settings.from_trained else ()

    def initialize_weights(self, model: Any, source_states: Mapping[str, dict[str, Tensor]]) -> None:
        if not source_states:
            super().initialize_weights(model, source_states)
            return
        branches = model.points, model.lifter.segmenter
        for name, branch in zip(self.get_source_methods(self.settings), branches, strict=True):
            source = f"The trained {name}, whose settings must match those of late-fusion"
            load_matching_weights(branch, source_states[name], source)

    def describe_pretraining(self) -> str:
        names = self.get_source_methods(self.settings)
        return f"trained {' and '.join(names)}" if names else super().describe_pretraining()
