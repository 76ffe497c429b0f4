"""The sparse residual U-Nets of torch-points3d and MinkowskiNet."""

import torch
from torch import Tensor, nn

from pixpoint.models.precision import disable_autocast
from pixpoint.models.sparse.convolution import Grid, Kind, SparseConv
from pixpoint.models.sparse.layouts import Layout

_LEVEL_CHANGE = {"within": 0, "down": 1, "up": -1}


class ConvNorm(nn.Module):
    def __init__(self, kind: Kind, inputs: int, outputs: int, relu: bool = True) -> None:
        super().__init__()
        self.conv = SparseConv(kind, inputs, outputs)
        self.norm = nn.BatchNorm1d(outputs)
        self.relu = relu

    def forward(self, features: Tensor, grid: Grid, level: int, residual: Tensor | None = None) -> Tensor:
        """`residual` is added after the ReLU."""
        features = self.conv(features, grid, level)
        return grid.normalize(self.norm, features, level + _LEVEL_CHANGE[self.conv.kind], self.relu, residual)


class LinearNorm(nn.Sequential):
    def __init__(self, linear: nn.Linear, relu: bool) -> None:
        super().__init__(linear, nn.BatchNorm1d(linear.out_features))
        self.relu = relu

    def forward(self, features: Tensor, grid: Grid, level: int) -> Tensor:  # type: ignore[override]
        linear, norm = self
        return grid.normalize(norm, grid.project(linear, features, level), level, self.relu)


class Stem(ConvNorm):
    """The first layer. The layer that reads the inputs runs in float32, since they may be altitudes."""

    def __init__(self, inputs: int, layout: Layout) -> None:
        width = layout.stem
        super().__init__("within", width if layout.embedded else inputs, width)
        self.embed = LinearNorm(nn.Linear(inputs, width, bias=False), relu=True) if layout.embedded else None

    def forward(self, features: Tensor, grid: Grid, level: int) -> Tensor:  # type: ignore[override]
        with disable_autocast(features):
            if self.embed is None:
                return super().forward(features, grid, level)
            features = self.embed(features, grid, level)
        return super().forward(features, grid, level)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, relu_after_sum: bool = False) -> None:
        super().__init__()
        self.first = ConvNorm("within", inputs, outputs)
        self.second = ConvNorm("within", outputs, outputs, relu=not relu_after_sum)
        self.shortcut: LinearNorm | None = None
        if inputs != outputs:
            projection = nn.Linear(inputs, outputs, bias=False)
            nn.init.kaiming_normal_(projection.weight, mode="fan_out")
            self.shortcut = LinearNorm(projection, relu=False)

    def forward(self, features: Tensor, grid: Grid, level: int) -> Tensor:
        hidden = self.first(features, grid, level)
        residual = features if self.shortcut is None else self.shortcut(features, grid, level)
        total = self.second(hidden, grid, level, residual)
        return total if self.second.relu else total.relu_()


class Stage(nn.Module):
    """A convolution that may change level, a join with the encoder's features if given, and residual blocks."""

    def __init__(self, entry: ConvNorm, inputs: int, outputs: int, blocks: int, relu_after_sum: bool = False) -> None:
        super().__init__()
        self.entry = entry
        self.blocks = nn.ModuleList(Block(outputs if n else inputs, outputs, relu_after_sum) for n in range(blocks))

    def forward(self, features: Tensor, grid: Grid, level: int, skip: Tensor | None = None) -> Tensor:
        features = self.entry(features, grid, level)
        level += _LEVEL_CHANGE[self.entry.conv.kind]
        if skip is not None:
            features = torch.cat([features, skip.to(features.dtype)], dim=1)
        for block in self.blocks:
            features = block(features, grid, level)
        return features


class SparseUNet(nn.Module):
    """Features for every voxel, in the input's order."""

    def __init__(self, inputs: int, layout: Layout) -> None:
        super().__init__()
        minkowski = layout.minkowski_style
        widths = [layout.stem, *layout.down]
        self.stem = Stem(inputs, layout)
        self.down = nn.ModuleList(
            Stage(ConvNorm("down", before, before), before, after, blocks, minkowski)
            for before, after, blocks in zip(widths[:-1], layout.down, layout.blocks, strict=True)
        )
        self.up = nn.ModuleList()
        width = widths.pop()
        for after, skip in zip(layout.up, reversed(widths), strict=True):
            raised = after if minkowski else width
            self.up.append(Stage(ConvNorm("up", width, raised), raised + skip, after, 2 if minkowski else 1, minkowski))
            width = after
        self.refine = None if minkowski else Stage(ConvNorm("within", width, width), width, width, 1)
        self.width = width

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        return grid.run_network(self, features)

    def run_layers(self, features: Tensor, grid: Grid) -> Tensor:
        levels = [self.stem(features, grid, 0)]
        for level, stage in enumerate(self.down):
            levels.append(stage(levels[-1], grid, level))
        features = levels.pop()
        for stage in self.up:
            features = stage(features, grid, len(levels), levels.pop())
        return features if self.refine is None else self.refine(features, grid, 0)
