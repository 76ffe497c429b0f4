from types import SimpleNamespace

import numpy as np
import pytest

from pixpoint.errors import InputError
from pixpoint.methods.base import Context
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.runners.checkpoints import make_method


def segment_image(directory, channel_classes):
    np.save(directory / "a.npy", np.array([[0.1, 0], [0.2, 0], [0.3, 0], [0.4, 1]])[:, None])
    settings = {"probabilities": str(directory), "channel_classes": channel_classes}
    method = make_method("own-segmenter", settings, Context(3, 3, 0.1, pixel_class_names=("road", "car", "tree")))
    return method.segment_image(None, PreparedScene("scene", directory, (SimpleNamespace(name="a.png"),)), 0)


def test_channels_are_summed_by_class_and_renormalized(tmp_path):
    probabilities = segment_image(tmp_path, ["car", "road", "car", None])
    np.testing.assert_allclose(probabilities[:, 0].T, [[2 / 6, 4 / 6, 0], [1 / 3] * 3], atol=1e-6)


@pytest.mark.parametrize(
    ("channel_classes", "message"),
    [([], "set channel_classes"), (["car", "road"], r"expected \(2, "), (["car", "raod", "car", None], "mean 'road'")],
)
def test_a_mismatched_mapping_is_rejected(channel_classes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        segment_image(tmp_path, channel_classes)
