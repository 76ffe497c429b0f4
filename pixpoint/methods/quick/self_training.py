"""Self-training on unlabelled points.

Labels that were picked class by class carry no information about class frequencies, and a model trained on them
overpredicts rare classes. So a teacher model estimates the frequencies, and pseudo-labels a sample for the final model.
"""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pixpoint.methods.quick.batches import Examples, ProbeBatchSampler
from pixpoint.methods.settings.quick import QuickSettings
from pixpoint.models.branches import compute_mean_loss
from pixpoint.models.losses import cross_entropy
from pixpoint.models.probes import ProbeFeatures, Probes
from pixpoint.sampling.point_samples import PointSample

PSEUDO_LABEL_COUNT = 100_000
_MAX_TEACHER_STEPS = 300
_CONFIDENCE_EXPONENT = 4  # a pseudo-label's sampling weight is the teacher's confidence to this power
_MIN_FREQUENCY = 1e-5
_PATCH_LABEL_COUNT = 2  # from this mean number of labels per weighting cell, labels count as patches


def train_teacher(probes: Probes, labelled: Examples, settings: QuickSettings, rng: np.random.Generator) -> Probes:
    """Return a briefly trained copy of `probes`, with a uniform class prior.

    This takes a second on a CPU and precedes the first step of `Trainer`, so it has no checkpoints or loaders.
    """
    teacher = copy.deepcopy(probes)
    sampler = ProbeBatchSampler([labelled], probes, settings, rng)
    steps = min(_MAX_TEACHER_STEPS, -(-settings.steps // 2))
    optimizer = torch.optim.AdamW(teacher.parameters(), settings.rate, weight_decay=settings.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        batch, labels = sampler.sample_batch(rng)
        optimizer.zero_grad()
        compute_mean_loss(cross_entropy, teacher(batch), labels).backward()
        optimizer.step()
        schedule.step()
    # Divide out the class frequencies of the batches, which only reflect how often the user labelled each class.
    weights = np.bincount(labelled.labels, labelled.weights, len(teacher.log_prior))
    teacher.log_prior -= torch.from_numpy((1 - settings.balance) * np.log(np.where(weights > 0, weights, 1))).float()
    return teacher


def choose_iteration_count(sample: PointSample) -> int:
    """For `estimate_log_frequencies`, from labels weighted by cell. On patches, iterating suppresses rare classes."""
    return 4 if len(sample) < _PATCH_LABEL_COUNT * sample.weights.sum() else 1


def estimate_log_frequencies(predict: Callable[[Tensor], Tensor], class_count: int, iteration_count: int) -> Tensor:
    """Estimate a uniform sample's class frequencies by expectation-maximization (Saerens et al., 2002).

    `predict` maps a log-prior to the sample's (points, classes) probabilities.
    """
    estimate = torch.zeros(class_count)
    for _ in range(iteration_count):
        estimate = (predict(estimate).mean(dim=0) + _MIN_FREQUENCY).log()
    return estimate


def make_pseudo_examples(features: ProbeFeatures, probabilities: Tensor, keys: np.ndarray) -> Examples:
    confidence, labels = probabilities.max(dim=1)
    return Examples(features, labels.numpy(), confidence.double().numpy() ** _CONFIDENCE_EXPONENT, keys)
