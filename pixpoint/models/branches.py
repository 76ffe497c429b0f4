"""Networks with several branches: each has its own loss in training, and their predictions are combined."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]

PROBABILITY_FLOOR = 0.01  # added to each probability of the geometry branch


class Branch(NamedTuple):
    logits: Tensor
    rows: Tensor | slice  # into the batch's labels


Output = Tensor | list[Branch]  # of a network: logits for all labels or, in training, those of each branch


def combine_logits(geometry_logits: Tensor, image_logits: Tensor, image_weight: float) -> Tensor:
    """Return the unnormalized log of a geometric mean of both softmaxes, with the exponent `image_weight`.

    The floor keeps geometry from vetoing a rare class, on which it is overconfident and a pretrained encoder is not.
    """
    geometry = (geometry_logits.float().softmax(dim=1) + PROBABILITY_FLOOR).log()
    return geometry.lerp(image_logits.float().log_softmax(dim=1), image_weight)


def compute_mean_loss(loss: Loss, output: Output, labels: Tensor) -> Tensor:
    """Return the unweighted mean of `loss` over the branches, whatever their numbers of rows."""
    if isinstance(output, Tensor):
        return loss(output, labels)
    return torch.stack([loss(logits, labels[rows]) for logits, rows in output]).mean()
