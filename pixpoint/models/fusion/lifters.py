"""From pixels to points: image features are sampled at the mapped pixels, then aggregated over each point's views.

A view aggregation is an `nn.Module` that is built as `Aggregation(channels, width)`. Its `forward(features, conditions,
point_index, point_count)` maps (pairs, channels) features to (point_count, width). Every point has at least one pair.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pixpoint.errors import InputError
from pixpoint.geometry.views.view_features import CONDITIONS
from pixpoint.models.image.bilinear import Interpolation, compute_bilinear_weights
from pixpoint.models.image.cpu_convolutions import autocast_on_cpu, guard_convolutions
from pixpoint.models.image.encoders import EncoderConfig
from pixpoint.models.image.levels import ImageLevels
from pixpoint.models.image.pixels import ImageBatch, compute_padded_length
from pixpoint.models.image.segmenter import Segmenter
from pixpoint.models.precision import disable_autocast
from pixpoint.models.sparse.batches import CorrespondenceBatch, CropBatch, LiftedFeatures, VoxelBatch, count_rows
from pixpoint.models.synchronization import make_constant

_ATTENTION_GROUPS = 4  # of channels, each with its own weights
_ATTENTION_WIDTH = 32


class ViewFeatures(NamedTuple):
    """The encoder's features at the pixel of each point-pixel pair."""

    levels: list[Tensor]  # (pairs, channels) float32 per level
    conditions: Tensor  # (pairs, 8) viewing conditions
    point_index: Tensor  # (pairs,) into `point_rows`
    point_rows: Tensor  # (seen,) ascending indices in the batch's labels, or voxels if not `lifts_every_point`

    @property
    def rows(self) -> Tensor:
        """(pairs,) the row of each pair's point."""
        return self.point_rows[self.point_index]


class WeightedAggregation(nn.Module, ABC):
    """A weighted sum whose weights depend on no pixel, so prediction can accumulate it one image at a time."""

    @abstractmethod
    def compute_weights(self, conditions: Tensor, point_index: Tensor, point_count: int) -> Tensor:
        """Return (pairs, groups) weights."""

    @abstractmethod
    def weight_features(self, features: Tensor, weights: Tensor) -> Tensor:
        """Return the (pairs, width) terms of the sum."""

    def forward(self, features: Tensor, conditions: Tensor, point_index: Tensor, point_count: int) -> Tensor:
        terms = self.weight_features(features, self.compute_weights(conditions, point_index, point_count))
        return _sum_by_point(terms.float(), point_index, point_count)


class ViewMean(WeightedAggregation):
    def compute_weights(self, conditions: Tensor, point_index: Tensor, point_count: int) -> Tensor:
        return 1 / count_rows(point_index, point_count)[point_index, None]

    def weight_features(self, features: Tensor, weights: Tensor) -> Tensor:
        return features * weights


class ViewAttention(WeightedAggregation):
    """DeepViewAgg (Robert et al., CVPR 2022): attention from the viewing conditions, with a gate per point."""

    group: Tensor  # (width,) the group of each output channel

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.each = _build_mlp(len(CONDITIONS), _ATTENTION_WIDTH)
        self.summary = _build_mlp(_ATTENTION_WIDTH + 1, _ATTENTION_WIDTH)
        self.joint = _build_mlp(2 * _ATTENTION_WIDTH, _ATTENTION_WIDTH)
        self.score = nn.Linear(_ATTENTION_WIDTH, _ATTENTION_GROUPS)
        self.value = _build_mlp(channels, width)
        self.gate_scale = nn.Parameter(torch.ones(_ATTENTION_GROUPS))
        self.gate_shift = nn.Parameter(torch.zeros(_ATTENTION_GROUPS))
        nn.init.constant_(self.score.bias, 0.5)  # a gate that starts at zero gets no gradient
        sizes = torch.tensor([len(range(group, width, _ATTENTION_GROUPS)) for group in range(_ATTENTION_GROUPS)])
        self.register_buffer("group", torch.repeat_interleave(sizes), persistent=False)

    def compute_weights(self, conditions: Tensor, point_index: Tensor, point_count: int) -> Tensor:
        view_counts = count_rows(point_index, point_count)[:, None].to(conditions.dtype)
        with disable_autocast(conditions):
            embedded = self.each(conditions)
            pooled = _max_by_point(embedded, point_index, point_count)
            summary = self.summary(torch.cat([pooled, (view_counts + 1e-3).rsqrt()], dim=1))
            scores = self.score(self.joint(torch.cat([embedded, summary.index_select(0, point_index)], dim=1)))
        max_scores = _max_by_point(scores, point_index, point_count)
        weights = ((scores - max_scores.detach()[point_index]) * view_counts.rsqrt()[point_index]).exp()
        gate = (self.gate_scale * max_scores + self.gate_shift).relu().tanh()
        return weights * (gate / _sum_by_point(weights, point_index, point_count)).index_select(0, point_index)

    def weight_features(self, features: Tensor, weights: Tensor) -> Tensor:
        return self.value(features) * weights.index_select(1, self.group)


class Lifter(nn.Module, ABC):
    """An image network, and one view aggregation for each of its feature maps."""

    attention: Any  # the nn.ModuleList of view aggregations; the name is a state-dict key
    widths: list[int]  # of the output of each
    recompute = False

    @abstractmethod
    def compute_maps(self, images: ImageBatch) -> list[Tensor]:
        """Return (n, channels, rows, columns) feature maps."""

    @abstractmethod
    def sample_maps(self, maps: list[Tensor], crops: CropBatch) -> list[Tensor]:
        """Return (pairs, channels) features per map."""

    @property
    def width(self) -> int:
        return sum(self.widths)

    def forward(self, batch: VoxelBatch, views: ViewFeatures | None = None) -> LiftedFeatures:
        """`views` is the result of `extract_features(batch)`, if the caller already has it."""
        return batch.lifted or self.aggregate_views(views or self.extract_features(batch))

    def extract_features(self, batch: VoxelBatch) -> ViewFeatures | None:
        """Run the encoder on a training batch. Returns None if no camera sees any of its points."""
        return self.encode_crops(batch.pixels)

    def encode_crops(self, crops: CorrespondenceBatch | None) -> ViewFeatures | None:
        if crops is None:
            return None
        if self.recompute and self.training:
            groups = [checkpoint(self._encode_group, group, use_reentrant=False) for group in crops.crops]
        else:
            groups = [self._encode_group(group) for group in crops.crops]
        levels = [torch.cat(level) for level in zip(*groups, strict=True)]
        return ViewFeatures(levels, crops.conditions, crops.point_index, crops.point_rows)

    def aggregate_views(self, views: ViewFeatures | None) -> LiftedFeatures:
        if views is None:
            device = next(self.parameters()).device
            return LiftedFeatures(
                torch.zeros(0, self.width, device=device), torch.zeros(0, dtype=torch.int64, device=device)
            )
        rows = views.point_rows
        outputs = []
        for aggregation, features, width in zip(self.attention, views.levels, self.widths, strict=True):
            output = aggregation(features, views.conditions, views.point_index, len(rows))
            if output.shape != (len(rows), width):
                raise InputError(
                    f"The view aggregation {type(aggregation).__name__} must return shape (point_count, width) = "
                    f"{(len(rows), width)}, but returned {tuple(output.shape)}."
                )
            outputs.append(output.float())
        return LiftedFeatures(torch.cat(outputs, dim=1), rows)

    @property
    def is_weighted_sum(self) -> bool:
        """Whether `compute_weights` and `weight_features` describe `aggregate_views`."""
        return type(self.attention[0]).forward is WeightedAggregation.forward

    def compute_weights(self, conditions: Tensor, point_index: Tensor, point_count: int) -> list[Tensor]:
        return [aggregation.compute_weights(conditions, point_index, point_count) for aggregation in self.attention]

    def weight_features(self, levels: list[Tensor], weights: list[Tensor]) -> Tensor:
        inputs = zip(self.attention, levels, weights, strict=True)
        return torch.cat([aggregation.weight_features(*arguments) for aggregation, *arguments in inputs], dim=1)

    def _encode_group(self, crops: CropBatch) -> list[Tensor]:
        return self.sample_maps(self.compute_maps(crops.images), crops)


class PyramidLifter(ImageLevels, Lifter):
    """Lifts the encoder's last levels. Levels that are the same feature map share one aggregation."""

    def __init__(
        self,
        encoder: EncoderConfig,
        level_widths: Sequence[int] | None,
        aggregation_type: type[nn.Module],
        interpolate: bool,
        recompute: bool,
    ) -> None:
        super().__init__(encoder)
        guard_convolutions(self)
        self.interpolate = interpolate
        self.recompute = recompute
        level_widths = self.channels[2:] if level_widths is None else level_widths
        widths: Counter[int] = Counter()
        for level, width in enumerate(level_widths, len(self.channels) - len(level_widths)):
            if width and self.channels[level]:  # a transformer has no first level, and reports 0 channels for it
                widths[self.find_first_equal_level(level)] += width
        if not widths:
            raise InputError(f"level_widths={list(level_widths)} reads no level that the encoder '{encoder.name}' has.")
        self.used_levels = list(widths)
        self.widths = list(widths.values())
        self.level_channels = [self.channels[level] for level in widths]
        self.attention = nn.ModuleList(map(aggregation_type, self.level_channels, self.widths))

    def compute_maps(self, images: ImageBatch) -> list[Tensor]:
        with autocast_on_cpu(images.pixels):
            levels = self.compute_levels(images)
        return [levels[level] for level in self.used_levels]

    def sample_maps(self, maps: list[Tensor], crops: CropBatch) -> list[Tensor]:
        size = [compute_padded_length(length) for length in crops.images.pixels.shape[1:3]]
        return [sample_at_pixels(level, crops, size, self.interpolate) for level in maps]


class LogitLifter(Lifter):
    """Lifts the mean over views of a 2D network's logits."""

    def __init__(self, segmenter: Segmenter, class_count: int) -> None:
        super().__init__()
        self.segmenter = segmenter
        self.widths = [class_count]
        self.attention = nn.ModuleList([ViewMean()])

    def compute_maps(self, images: ImageBatch) -> list[Tensor]:
        return [self.segmenter(images)]

    def sample_maps(self, maps: list[Tensor], crops: CropBatch) -> list[Tensor]:
        """Pixel-only classes come last, and are dropped."""
        return [sample_at_pixels(maps[0], crops, maps[0].shape[2:], interpolate=False)[:, : self.width]]


def sample_at_pixels(maps: Tensor, crops: CropBatch, size: Sequence[int], interpolate: bool) -> Tensor:
    """Return (pairs, channels) float32 from (n, channels, rows, columns) maps of images of `size` (height, width)."""
    _, channels, rows, columns = maps.shape
    table = maps.permute(0, 2, 3, 1).reshape(-1, channels)
    first_cell = crops.crop * rows * columns
    if interpolate:
        cells, weights = compute_bilinear_weights(crops.xy / make_constant([size[1], size[0]], crops.xy), rows, columns)
        return Interpolation(first_cell[:, None] + cells, weights).apply(table)
    column = (crops.xy[:, 0] * (columns / size[1])).long().clamp(0, columns - 1)
    row = (crops.xy[:, 1] * (rows / size[0])).long().clamp(0, rows - 1)
    return table.index_select(0, first_cell + row * columns + column).float()


def _build_mlp(input_width: int, width: int) -> nn.Sequential:
    def build_layer(channels: int) -> list[nn.Module]:
        return [nn.Linear(channels, width, bias=False), nn.BatchNorm1d(width), nn.LeakyReLU(0.2, inplace=True)]

    return nn.Sequential(*build_layer(input_width), *build_layer(width))


def _sum_by_point(values: Tensor, point_index: Tensor, point_count: int) -> Tensor:
    return values.new_zeros(point_count, values.shape[1]).index_add(0, point_index, values)


def _max_by_point(values: Tensor, point_index: Tensor, point_count: int) -> Tensor:
    index = point_index[:, None].expand_as(values)
    return values.new_zeros(point_count, values.shape[1]).scatter_reduce(0, index, values, "amax", include_self=False)
