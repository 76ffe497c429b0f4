"""Feature fusion after DeepViewAgg: aggregated image features join the voxels before the 3D backbone, or after it."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from torch import nn

from pixpoint.methods.base import FUSION
from pixpoint.methods.crop_input import CropInput
from pixpoint.methods.encoder_input import make_encoder_config
from pixpoint.methods.settings.fusion import FeatureFusionSettings
from pixpoint.methods.sparse import SparseMethod
from pixpoint.models.fusion.lifters import PyramidLifter, ViewAttention
from pixpoint.models.fusion.networks import EarlyFusionNetwork, FeatureFusionNetwork, LateFeatureFusionNetwork
from pixpoint.models.sparse.layouts import Layout


class EarlyFusion(SparseMethod[FeatureFusionSettings]):
    """Image features are fused before the 3D backbone."""

    paradigm = FUSION
    settings_type: ClassVar[type[FeatureFusionSettings]] = FeatureFusionSettings
    view_aggregation: ClassVar[type[nn.Module]] = ViewAttention
    network_type: ClassVar[type[FeatureFusionNetwork]] = EarlyFusionNetwork

    @property
    def lifts_every_point(self) -> bool:
        """False for the published configuration, which reads the pixels of one point per voxel."""
        settings = self.settings
        return settings.fine_head > 0 or settings.branch_losses or self.view_aggregation is not ViewAttention

    @cached_property
    def image_input(self) -> CropInput:
        return CropInput(self.settings, self.lifts_every_point)

    def build(self) -> nn.Module:
        settings = self.settings
        lifter = PyramidLifter(
            make_encoder_config(settings),
            settings.level_widths,
            self.view_aggregation,
            settings.bilinear,
            settings.recompute,
        )
        design = self.backbone_design
        if self.network_type is EarlyFusionNetwork and isinstance(design, Layout) and settings.fused_stem:
            design = replace(design, stem=settings.fused_stem)
        return self.network_type(
            lifter, self.lifts_every_point, settings.inputs, design, self.context.classes, self.heads
        )


class LateFeatureFusion(EarlyFusion):
    """Image features are fused after the 3D backbone."""

    network_type = LateFeatureFusionNetwork
