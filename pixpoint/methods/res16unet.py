"""3D only: a backbone and a point head. The three methods differ in their default `network` and `features`."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from torch import Tensor, nn

from pixpoint.methods.base import POINTS_ONLY
from pixpoint.methods.settings.sparse import ColourSettings, PointSettings, TransformerSettings
from pixpoint.methods.sparse import SparseMethod
from pixpoint.models.weights import convert_from_torch_points3d, load_matching_weights, read_weights


class Res16UNet(SparseMethod[PointSettings]):
    """A 3D network on the points alone."""

    paradigm = POINTS_ONLY
    settings_type: ClassVar[type[PointSettings]] = PointSettings
    needs_images = False

    def initialize_weights(self, model: nn.Module, source_states: Mapping[str, dict[str, Tensor]]) -> None:
        path = self.settings.point_weights
        if not path:
            return
        state = read_weights(Path(path))
        if any("down_modules" in name for name in state):
            state = convert_from_torch_points3d(state)
        load_matching_weights(model, state, path)

    def describe_pretraining(self) -> str:
        return Path(self.settings.point_weights or "none").name


class Res16UNetRgb(Res16UNet):
    """A 3D network on coloured points."""

    paradigm = "3D, coloured"
    settings_type = ColourSettings


class PointTransformer(Res16UNet):
    """A 3D network on the points alone."""

    settings_type = TransformerSettings
