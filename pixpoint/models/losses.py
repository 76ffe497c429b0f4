"""Losses for pixels and points. Classes are on axis 1, and items with NO_LABEL are ignored."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pixpoint.models.synchronization import is_asynchronous
from pixpoint.scene import NO_LABEL

_OHEM_KEEP_FRACTION = 1 / 16
_MIN_CLASS_FREQUENCY = 1e-4


def compute_inverse_log_weights(counts: np.ndarray) -> np.ndarray:
    """Return 1 / log(1 + count), scaled to a mean of 1 over the present classes, and 0 for absent ones."""
    weights = np.divide(1, np.log1p(counts), out=np.zeros(len(counts)), where=counts > 0)
    return weights / weights[counts > 0].mean() if weights.any() else weights


def compute_power_weights(counts: np.ndarray, power: float) -> np.ndarray:
    """Return frequency ** -power, and 0 for absent classes. Frequencies are clipped at _MIN_CLASS_FREQUENCY."""
    frequencies = counts / max(counts.sum(), 1)
    return np.where(counts > 0, np.maximum(frequencies, _MIN_CLASS_FREQUENCY) ** -power, 0)


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the weighted mean over labelled items, or 0 if there are none."""
    logits, labels = _flatten_items(logits, labels, drop_unlabelled=not is_asynchronous(logits.device))
    return _mean_negative_log_likelihood(logits.log_softmax(dim=1), labels, weights)


def ohem_cross_entropy(
    logits: Tensor, labels: Tensor, threshold: float, keep: int | None, weights: Tensor | None = None
) -> Tensor:
    """Return the mean over items whose true class has a probability below `threshold`, and at least `keep` items."""
    logits, labels = _flatten_items(logits, labels, drop_unlabelled=not is_asynchronous(logits.device))
    log_probabilities = logits.log_softmax(dim=1)
    is_labelled = labels != NO_LABEL
    losses = functional.nll_loss(log_probabilities.detach(), labels, reduction="none", ignore_index=NO_LABEL)
    order = _argsort_descending(losses.where(is_labelled, -1)[None])[0]
    rank = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
    min_count = (_OHEM_KEEP_FRACTION * is_labelled.sum()).ceil() if keep is None else keep
    is_kept = (losses > -np.log(threshold)) | (rank < min_count)
    return _mean_negative_log_likelihood(log_probabilities, labels.where(is_kept, NO_LABEL), weights)


def cross_entropy_and_lovasz(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """`weights` apply only to the cross-entropy, since the Lovász term already weights classes equally."""
    # Most pixels may be unlabelled, and sorting them for every class would take gigabytes.
    logits, labels = _flatten_items(logits, labels, logits.ndim > 2 or not is_asynchronous(logits.device))
    # With a row per class, a softmax over few classes is several times as fast.
    log_probabilities = logits.T.contiguous().log_softmax(dim=0).T
    return _mean_negative_log_likelihood(log_probabilities, labels, weights) + lovasz_softmax(
        log_probabilities.exp(), labels
    )


def lovasz_softmax(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Berman et al. (2018): a convex surrogate of 1 - IoU, averaged over the present classes.

    `probabilities` is (items, classes), and `labels` is (items,). On a CPU it must not contain NO_LABEL.
    """
    if not len(labels):
        return probabilities.sum()
    is_masked = is_asynchronous(labels.device)  # selecting the present classes would wait for the device
    if is_masked:
        classes = torch.arange(probabilities.shape[1], device=labels.device)
    else:
        classes = torch.bincount(labels).nonzero()[:, 0]
    targets = (labels == classes[:, None]).view(torch.uint8).to(probabilities.dtype)  # (classes, items)
    errors = probabilities.T.index_select(0, classes).sub_(targets)
    class_count: Tensor | int = len(classes)
    if is_masked:  # an error of 0 sorts last, so it changes no other item's slope
        is_present = targets.amax(dim=1, keepdim=True)
        errors = errors * is_present * (labels != NO_LABEL)
        class_count = is_present.sum().clamp(min=1)
    slopes = _compute_lovasz_gradient(errors.detach(), targets)
    return torch.dot(errors.flatten(), slopes.flatten()) / class_count


def _compute_lovasz_gradient(errors: Tensor, targets: Tensor) -> Tensor:
    """Return each item's change in IoU when items are misclassified in order of decreasing error, signed as its error.

    A positive item leaves the intersection, and a negative one joins the union.
    """
    order = _argsort_descending(errors.abs())
    is_positive = targets.gather(1, order)
    false_negatives = is_positive.cumsum(dim=1)
    intersection = false_negatives[:, -1:] - false_negatives
    union = torch.arange(1, targets.shape[1] + 1, dtype=targets.dtype, device=targets.device) + intersection
    negative_slopes = intersection.div_((union - 1).clamp_(min=1))
    slopes = negative_slopes.lerp_(negative_slopes.new_full((), -1), is_positive).div_(union)
    return torch.empty_like(slopes).scatter_(1, order, slopes)


def apply_custom_loss(logits: Tensor, labels: Tensor, module: nn.Module) -> Tensor:
    """A user's module receives only labelled items, and at least one."""
    logits, labels = _flatten_items(logits, labels, drop_unlabelled=True)
    return module(logits, labels) if len(labels) else logits.sum()


def _argsort_descending(values: Tensor) -> Tensor:
    """Sort each row. On a CPU, NumPy is several times as fast as torch."""
    if values.is_cpu:
        return torch.from_numpy(np.argsort(-values.contiguous().numpy(), axis=1))
    return values.argsort(dim=1, descending=True)


def _mean_negative_log_likelihood(log_probabilities: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
    is_labelled = labels != NO_LABEL
    labels = labels * is_labelled
    item_weights = is_labelled if weights is None else weights[labels] * is_labelled
    losses = -log_probabilities.T.gather(0, labels[None])[0]
    return (losses * item_weights).sum() / item_weights.sum(dtype=losses.dtype).clamp(min=1e-12)


def _flatten_items(logits: Tensor, labels: Tensor, drop_unlabelled: bool) -> tuple[Tensor, Tensor]:
    """Return (items, classes) float32 logits and (items,) labels. Dropping saves work, but waits for a GPU."""
    logits, labels = logits.movedim(1, -1).flatten(0, -2), labels.flatten()
    if drop_unlabelled:
        rows = torch.nonzero(labels != NO_LABEL)[:, 0]
        logits, labels = logits.index_select(0, rows), labels[rows]
    return logits.float(), labels.long()
