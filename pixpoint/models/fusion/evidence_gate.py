"""The network of gated-fusion: per point and class, a weighted product of several sources' probabilities."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pixpoint.geometry.views.view_features import CUES
from pixpoint.models.precision import disable_autocast
from pixpoint.models.synchronization import make_constant

_PROBABILITY_FLOOR = 3e-3  # added to probabilities, so that no source can veto a class
_HIDDEN_WIDTH = 24


class Evidence(NamedTuple):
    geometry: Tensor  # (points, classes) probabilities of the 3D model
    views: Tensor  # (points, views, classes) those of the 2D model, padded with zeros
    view_features: Tensor  # (points, views, view quality features)
    neighbourhoods: Tensor  # (points, scales, classes) means over neighbours; each sums to its seen fraction


class EvidenceGate(nn.Module):
    """All classes share one small network, so a class with few training points is weighted as well as the others."""

    def __init__(self, class_count: int, scale_count: int) -> None:
        super().__init__()
        sources = 2 + scale_count
        self.view_score = nn.Sequential(nn.Linear(len(CUES) + 2, _HIDDEN_WIDTH), nn.ReLU(), nn.Linear(_HIDDEN_WIDTH, 1))
        self.of_point = nn.Linear(3 * sources + len(CUES), _HIDDEN_WIDTH)
        self.of_class = nn.Linear(sources + 1, _HIDDEN_WIDTH, bias=False)
        self.gate = nn.Linear(_HIDDEN_WIDTH, sources + 1)
        nn.init.zeros_(self.gate.weight)
        nn.init.zeros_(self.gate.bias)
        self.rarity: Tensor
        self.register_buffer("rarity", torch.zeros(class_count))  # minus the log of each class's training frequency

    def compute_view_weights(self, evidence: Evidence) -> Tensor:
        """Return (points, views) weights, which sum to 1 for a seen point."""
        confidence = evidence.views.amax(dim=2)
        agreement = (evidence.views * evidence.geometry[:, None]).sqrt().sum(dim=2)
        with disable_autocast(confidence):
            scores = self.view_score(torch.dstack([evidence.view_features, confidence, agreement]))[..., 0]
        padding = confidence == 0
        return scores.masked_fill(padding, -1e4).softmax(dim=1).masked_fill(padding, 0)

    def forward(self, evidence: Evidence) -> Tensor:
        weights = self.compute_view_weights(evidence)[..., None]
        point_sources = torch.stack([evidence.geometry, (weights * evidence.views).sum(dim=1)], dim=1)
        sources = torch.cat([point_sources, evidence.neighbourhoods], dim=1)  # (points, sources, classes)
        present = sources.sum(dim=2)
        sources = sources / present.clamp(min=1e-6)[..., None]
        agreement = (sources * evidence.geometry[:, None] + 1e-8).sqrt().sum(dim=2)
        view_features = (weights * evidence.view_features).sum(dim=1)
        point = torch.cat([present, sources.amax(dim=2), agreement, view_features], dim=1)

        log_sources = (sources + _PROBABILITY_FLOOR).log().masked_fill(present[..., None] == 0, 0).transpose(1, 2)
        rarity = self.rarity.expand(len(log_sources), -1)[..., None] / 2
        terms = torch.cat([log_sources, rarity], dim=2)  # (points, classes, sources + 1)
        scale_count = evidence.neighbourhoods.shape[1]
        # Half for the 3D model, half for the views.
        initial_exponents = make_constant([0.5, 0.25, *[0.25 / scale_count] * scale_count, 0], terms)
        with disable_autocast(terms):
            hidden = (self.of_point(point)[:, None] + self.of_class(terms / 3)).relu()
            gates = initial_exponents + 0.5 * self.gate(hidden)
        has_views = present[:, 1:].amax(dim=1, keepdim=True) > 0
        return torch.where(has_views, (gates * terms).sum(dim=2), (evidence.geometry + 1e-8).log())
