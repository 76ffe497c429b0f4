"""DeepChoice (Carreaud et al.): one learned weight per view, for a mean of class probabilities."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pixpoint.models.precision import disable_autocast
from pixpoint.models.synchronization import is_asynchronous

_CPU_CHUNK_TOKENS = 4096  # so that every layer's activations fit in the CPU cache


class Observations(NamedTuple):
    """Each point's nearest views, nearest first, padded with zeros."""

    inputs: Tensor  # (points, views, features)
    probabilities: Tensor  # (points, views, classes)
    valid: Tensor  # (points, views); the first is always true


class ViewWeighting(nn.Module):
    score: nn.Linear  # the last layer

    def compute_scores(self, inputs: Tensor, valid: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_weights(self, batch: Observations) -> Tensor:
        """Return (points, views) weights that sum to 1."""
        with disable_autocast(batch.inputs):
            return self.compute_scores(batch.inputs, batch.valid).masked_fill(~batch.valid, -torch.inf).softmax(dim=1)

    def forward(self, batch: Observations) -> Tensor:
        """Log-probabilities, which serve as logits: their cross-entropy is the paper's likelihood loss."""
        return ((self.compute_weights(batch)[..., None] * batch.probabilities).sum(dim=1) + 1e-7).log()


class ViewMlp(ViewWeighting):
    def __init__(self, input_width: int, views: int, widths: tuple[int, int] = (256, 176)) -> None:
        super().__init__()
        first, second = widths
        self.layers = nn.Sequential(
            nn.Linear(input_width * views, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()
        )
        self.score = nn.Linear(second, views)

    def compute_scores(self, inputs: Tensor, valid: Tensor) -> Tensor:
        return self.score(self.layers(inputs.flatten(1)))


class ViewTransformer(ViewWeighting):
    def __init__(self, input_width: int, width: int = 32) -> None:
        super().__init__()
        self.embed = nn.Linear(input_width, width)
        self.score = nn.Linear(width, 1)
        self.layers = nn.ModuleList([_EncoderLayer(width), _EncoderLayer(width)])

    def compute_scores(self, inputs: Tensor, valid: Tensor) -> Tensor:
        """A GPU masks the padding. A CPU groups points by view count, so that padding costs nothing."""
        if is_asynchronous(inputs.device):
            return self._score_views(inputs, valid)
        counts = valid.sum(dim=1)
        scores = inputs.new_zeros(valid.shape)
        for count in counts.unique().tolist():
            rows = torch.nonzero(counts == count)[:, 0]
            for chunk in rows.split(max(1, _CPU_CHUNK_TOKENS // count)):
                scores[chunk, :count] = self._score_views(inputs[:, :count].index_select(0, chunk))
        return scores

    def _score_views(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        tokens = self.embed(inputs)
        for layer in self.layers:
            tokens = layer(tokens, valid)
        return self.score(tokens)[..., 0]


class _EncoderLayer(nn.Module):
    """nn.TransformerEncoderLayer with one head and no dropout, without its overhead on short sequences."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.expand = nn.Linear(width, 2 * width)
        self.contract = nn.Linear(2 * width, width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, valid: Tensor | None = None) -> Tensor:
        """`tokens` is (points, views, width), and `valid` (points, views)."""
        query, key, value = self.project(tokens).chunk(3, dim=2)
        scores = query @ key.transpose(1, 2) * tokens.shape[2] ** -0.5
        if valid is not None:
            scores = scores.masked_fill(~valid[:, None], -torch.inf)
        tokens = self.norm1(tokens + self.merge(scores.softmax(dim=2) @ value))
        return self.norm2(tokens + self.contract(self.expand(tokens).relu()))
