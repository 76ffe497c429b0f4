"""One interface to the built-in 3D backbones and to custom ones.

A custom backbone is an `nn.Module` that is built as `Backbone(inputs)`. Its `forward` takes (voxels, inputs) features
and returns (voxels, any width). It also gets those of `xyz`, `sample` and `grid` that it names: see `VoxelBatch`.
"""

import inspect
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from pixpoint.errors import InputError
from pixpoint.models.precision import disable_autocast
from pixpoint.models.sparse.batches import VoxelBatch
from pixpoint.models.sparse.convolution import make_grid
from pixpoint.models.sparse.layouts import Layout
from pixpoint.models.sparse.transformer import PointTransformer
from pixpoint.models.sparse.unet import SparseUNet

_OPTIONAL_ARGUMENTS = ("xyz", "sample", "grid")
_TRIAL_SIDE = 8  # voxels per side of the trial input that reveals a custom backbone's output width
_TRIAL_DEPTH = 8


class CustomBackbone(nn.Module):
    """Runs in float32, since any of its layers may read coordinates."""

    def __init__(self, module_type: type[nn.Module], inputs: int) -> None:
        super().__init__()
        self.own = module_type(inputs)
        self.argument_names = [
            name for name in _OPTIONAL_ARGUMENTS if name in inspect.signature(self.own.forward).parameters
        ]
        self.width = self._measure_output_width(inputs)

    def forward(self, features: Tensor, batch: VoxelBatch) -> Tensor:
        with disable_autocast(features):
            return self.own(features, **{name: getattr(batch, name) for name in self.argument_names})

    @torch.no_grad()
    def _measure_output_width(self, inputs: int) -> int:
        cells = np.argwhere(np.ones((_TRIAL_SIDE,) * 3))
        voxels = len(cells)
        trial = replace(
            VoxelBatch.from_voxels(torch.zeros(voxels, inputs), make_grid(cells, _TRIAL_DEPTH)),
            xyz=torch.tensor(cells / _TRIAL_SIDE, dtype=torch.float32),
            sample=torch.zeros(voxels, dtype=torch.int64),
        )
        output = self.eval()(trial.features, trial)
        self.train()
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != voxels:
            actual = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise InputError(
                f"The backbone {type(self.own).__name__} must return a row of features for each voxel. "
                f"For {voxels} voxels it returned {actual}."
            )
        return output.shape[1]


BackboneSpec = Layout | type[nn.Module]
Backbone = SparseUNet | PointTransformer | CustomBackbone


def make_backbone(spec: BackboneSpec, inputs: int) -> Backbone:
    if not isinstance(spec, Layout):
        return CustomBackbone(spec, inputs)
    return PointTransformer(inputs, spec) if spec.attending else SparseUNet(inputs, spec)


def run_backbone(backbone: Backbone, features: Tensor, batch: VoxelBatch) -> Tensor:
    """Return (voxels, backbone.width) features from (voxels, inputs)."""
    if isinstance(backbone, CustomBackbone):
        return backbone(features, batch)
    if isinstance(backbone, PointTransformer):
        return backbone(features, batch.grid, batch.serialised)
    return backbone(features, batch.grid)
