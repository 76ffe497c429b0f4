"""geometry-mlp: an MLP on multi-scale shape, height and intensity features. The baseline of every leaderboard."""

from pixpoint.methods.base import POINTS_ONLY
from pixpoint.methods.quick.base import QuickMethod
from pixpoint.methods.settings.quick import GeometryMlpSettings


class GeometryMlp(QuickMethod[GeometryMlpSettings]):
    """An MLP on multi-scale point features."""

    paradigm = POINTS_ONLY
    settings_type = GeometryMlpSettings
    needs_images = False
