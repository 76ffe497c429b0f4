"""A built-in recipe's settings that belong to its own encoder, and so must not override the user's choice."""

from pixpoint.benchmarks.layers import Layer
from pixpoint.methods.settings.components import ENCODERS
from pixpoint.methods.settings.image import DEFAULT_ENCODER, DINO_NAMES


def merge_encoder_defaults(defaults: Layer, overrides: Layer) -> Layer:
    """`defaults` are the values of built-in recipes for one method with an encoder, and `overrides` the user's."""
    defaults = dict(defaults)
    encoder = str((defaults | overrides).get("encoder"))
    if "encoder" not in overrides:
        if encoder in DINO_NAMES and overrides.get("encoder_widths"):
            defaults["encoder"] = DEFAULT_ENCODER
    elif encoder not in ENCODERS.entries:
        names_weights = encoder in DINO_NAMES or "." in encoder  # a timm tag, as in resnet18.a1_in1k
        if names_weights and not overrides.get("encoder_widths"):
            defaults.pop("weights", None)
        if (defaults | overrides).get("weights") != "random" or "resnet" not in encoder:
            defaults.pop("encoder_widths", None)
    weights = (defaults | overrides).get("weights", "hub")
    if encoder in ENCODERS.entries:
        is_untrained = weights in ("hub", "random") and not getattr(ENCODERS.load(encoder), "pretrained", False)
    else:
        is_untrained = weights == "random"
    if is_untrained:  # these protect pretrained weights
        defaults.pop("encoder_rate", None)
        defaults.pop("frozen_norms", None)
    return defaults | overrides
