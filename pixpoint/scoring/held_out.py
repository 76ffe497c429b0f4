"""Predictions on held-out labels, for model selection and temperature scaling."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.metrics import compute_class_miou

_TEMPERATURE_BOUNDS = (0.25, 8.0)
_PRIOR_STRENGTH = 5  # of a prior at temperature 1; a few dozen points outweigh it


@dataclass(frozen=True)
class HeldOutPredictions:
    """A row per labelled point, predicted by a model that did not train on its fold."""

    probabilities: np.ndarray  # (points, classes)
    truth: np.ndarray
    weights: np.ndarray  # the number of labelled points that each row represents

    def compute_weights(self, shares: np.ndarray) -> np.ndarray:
        """Return importance weights under which the classes have the frequencies `shares`."""
        return self.weights * shares[self.truth] / np.bincount(self.truth, self.weights)[self.truth]

    def miou(self) -> float:
        """Return the mIoU with equal class frequencies."""
        classes = self.probabilities.shape[1]
        matrix = compute_confusion(
            self.truth, self.probabilities.argmax(axis=1), classes, self.compute_weights(np.ones(classes))
        )
        return compute_class_miou(matrix[0], np.unique(self.truth))

    def temperature(self, shares: np.ndarray) -> float:
        """Return the temperature that maximises the likelihood of the predictions' correctness (Guo et al., 2017)."""
        weights = self.compute_weights(shares)
        weights = weights / weights.sum()
        sample_size = 1 / (weights**2).sum()  # Kish's effective sample size
        logs = np.log(self.probabilities + 1e-12)
        logits = logs - logs.max(axis=1, keepdims=True)
        is_correct = self.probabilities.argmax(axis=1) == self.truth

        def compute_loss(log_temperature: float) -> float:
            confidence = 1 / np.exp(logits / np.exp(log_temperature)).sum(axis=1)
            likelihood = np.where(is_correct, confidence, 1 - confidence) + 1e-3  # labels have errors too
            return -weights @ np.log(likelihood) + _PRIOR_STRENGTH * log_temperature**2 / (2 * sample_size)

        return float(np.exp(minimize_scalar(compute_loss, bounds=np.log(_TEMPERATURE_BOUNDS), method="bounded").x))
