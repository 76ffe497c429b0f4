"""A point transformer after Point Transformer V3 (Wu et al., 2024) and LitePT (Yue et al., 2025).

As in LitePT, the fine stages convolve, the coarse ones attend along a curve with rotary positions, and the decoder
only unpools.
"""

import math

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional

from pixpoint.models.sparse.convolution import Grid
from pixpoint.models.sparse.layouts import Layout
from pixpoint.models.sparse.serialisation import AttentionGroups, SerialisedLevel
from pixpoint.models.sparse.unet import Block, ConvNorm, LinearNorm, Stem
from pixpoint.models.synchronization import make_constant

_WAVELENGTHS = (4, 10, 25, 64)  # of the rotary positions, in voxels of their level
_HEAD_WIDTH = 2 * 3 * len(_WAVELENGTHS)  # a pair of channels per axis and wavelength
_DROP_PATH = 0.2


def apply_rotary_embedding(vectors: Tensor, cells: Tensor) -> Tensor:
    """Rotate (voxels, heads, _HEAD_WIDTH) `vectors`, so that dot products depend only on relative `cells`."""
    angles = (cells[:, :, None] * (math.tau / make_constant(_WAVELENGTHS, cells))).flatten(1)[:, None]
    cosine, sine = angles.cos(), angles.sin()
    first, second = vectors.chunk(2, dim=2)
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine], dim=2).to(vectors.dtype)


class AttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = _HEAD_WIDTH * max(1, round(width / _HEAD_WIDTH))
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * inner)
        self.merge = nn.Linear(inner, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.drop = DropPath(_DROP_PATH)

    def forward(self, features: Tensor, cells: Tensor, groups: AttentionGroups) -> Tensor:
        features = features + self.drop(self.merge(self.attend(self.norm(features), cells, groups)))
        return features + self.drop(self.mlp(features))

    def attend(self, features: Tensor, cells: Tensor, groups: AttentionGroups) -> Tensor:
        query, key, value = self.project(features).unflatten(1, (3, -1, _HEAD_WIDTH)).unbind(1)

        def gather_groups(vectors: Tensor) -> Tensor:
            """Return (groups, heads, GROUP_SIZE, channels)."""
            return vectors.index_select(0, groups.voxel.flatten()).unflatten(0, groups.voxel.shape).transpose(1, 2)

        attended = functional.scaled_dot_product_attention(
            gather_groups(apply_rotary_embedding(query, cells)),
            gather_groups(apply_rotary_embedding(key, cells)),
            gather_groups(value),
            groups.filled[:, None, None],
        )
        return attended.transpose(1, 2).flatten(0, 1).flatten(1).index_select(0, groups.inverse)


class Unpooling(nn.Module):
    def __init__(self, inputs: int, skipped: int, outputs: int) -> None:
        super().__init__()
        self.up = ConvNorm("up", inputs, outputs)
        self.skip = LinearNorm(nn.Linear(skipped, outputs, bias=False), relu=True)

    def forward(self, features: Tensor, skipped: Tensor, grid: Grid, level: int) -> Tensor:
        return self.up(features, grid, level, self.skip(skipped, grid, level - 1))


class PointTransformer(nn.Module):
    """Features for every voxel, in the input's order."""

    def __init__(self, inputs: int, layout: Layout) -> None:
        super().__init__()
        widths = [layout.stem, *layout.down]
        self.convolving = max(0, len(layout.down) - layout.attending)
        self.stem = Stem(inputs, layout)
        self.first = Block(layout.stem, layout.stem)
        self.down = nn.ModuleList()
        self.stages = nn.ModuleList()
        for stage, (width, blocks) in enumerate(zip(layout.down, layout.blocks, strict=True)):
            self.down.append(ConvNorm("down", widths[stage], width))
            convolves = stage < self.convolving
            self.stages.append(
                nn.ModuleList(Block(width, width) if convolves else AttentionBlock(width) for _ in range(blocks))
            )
        self.up = nn.ModuleList()
        self.width = widths.pop()
        for width in layout.up:
            self.up.append(Unpooling(self.width, widths.pop(), width))
            self.width = width

    def forward(self, features: Tensor, grid: Grid, serialised: list[SerialisedLevel]) -> Tensor:
        features = self.stem(features, grid, 0)
        features = self.first(features, grid, 0)
        skipped = []
        for stage, (down, blocks) in enumerate(zip(self.down, self.stages, strict=True)):
            skipped.append(features)
            features = down(features, grid, stage)
            for index, block in enumerate(blocks.children()):
                if stage < self.convolving:
                    features = block(features, grid, stage + 1)
                else:
                    cells, curves = serialised[stage - self.convolving]
                    features = block(features, cells, curves[(stage + index) % len(curves)])
        for unpooling in self.up:
            level = len(skipped)
            features = unpooling(features, skipped.pop(), grid, level)
        return features
