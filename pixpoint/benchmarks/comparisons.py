"""The comparisons that a recipe declares, and the default list."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from pixpoint.settings import Settings
from pixpoint.store.runs import format_row_title

DEFAULT_MARGIN = 2.0  # mIoU


class Comparison(Settings):
    """The question whether the row `first` is better than the row `second`. Rows go by their leaderboard titles."""

    first: str
    second: str
    scope: Literal["all", "seen"] = "all"
    margin: PositiveFloat = DEFAULT_MARGIN  # a smaller difference counts as none
    question: str = ""  # the report's wording of it, to which "yes" means that `first` is better

    @model_validator(mode="after")
    def _require_distinct_rows(self) -> Self:
        if self.first.casefold() == self.second.casefold():
            raise ValueError(f"first and second are both '{self.first}'")
        return self


_FUSION_OF_UNET = ("early-fusion", "late-fusion", "late-feature-fusion", "dino-fusion", "gated-fusion", "ensemble")
# By name: the question, the scope, and pairs of methods. The first pair that a run has is tested.
_DEFAULTS: dict[str, tuple[str, Literal["all", "seen"], list[tuple[str, str]]]] = {
    "images": (
        "Do images help points?",
        "all",
        [("probe-fusion", "geometry-mlp"), *((fusion, "res16unet") for fusion in _FUSION_OF_UNET)],
    ),
    "points": (
        "Do points help images?",
        "seen",
        [("probe-fusion", "dino-probe"), *((fusion, "deeplabv3plus") for fusion in _FUSION_OF_UNET)],
    ),
    "early-late": ("Is early fusion better than late fusion?", "all", [("early-fusion", "late-fusion")]),
    "view-weights": (
        "Are learned view weights better than the mean?",
        "seen",
        [("deepchoice-transformer", "mean"), ("deepchoice-mlp", "mean")],
    ),
    "distillation": ("Do images help if only training has them?", "all", [("distillation", "res16unet")]),
}


def select_default_comparisons(rows: Collection[tuple[str, str]]) -> dict[str, Comparison]:
    """Return the default comparisons that `rows`, as (method, variant), allow. No score has a part in the choice."""
    comparisons: dict[str, Comparison] = {}
    for name, (question, scope, pairs) in _DEFAULTS.items():
        for first, second in pairs:
            if (first, "") in rows and (second, "") in rows:
                comparisons.setdefault(name, Comparison(first=first, second=second, scope=scope, question=question))
    for method, variant in sorted(rows):
        setting, _, loss = variant.partition("=")
        if setting == "loss" and loss != "ce" and "=" not in loss and (method, "loss=ce") in rows:
            comparisons[f"{method}-{loss}"] = Comparison(
                first=format_row_title(method, variant),
                second=format_row_title(method, "loss=ce"),
                question=f"Is the loss {loss} better than cross-entropy for {method}?",
            )
    return comparisons
