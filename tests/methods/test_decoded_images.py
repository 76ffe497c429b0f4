import numpy as np
import pytest
import torch

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.methods import encoder_input
from pixpoint.preparation import tiles
from pixpoint.runners.checkpoints import build_model, make_context, make_method
from pixpoint.runners.training.loaders import load_batches
from pixpoint.runners.workspace import Workspace
from pixpoint.sampling import decoded_images
from pixpoint.sampling.training import TrainingData
from pixpoint.store.image_cache import clear_image_cache, is_image_cached
from tests.methods.batches import iterate_tensors
from tests.support import TINY


class StoredImageProbe:
    def __init__(self, key):
        self.key = key

    def __getitem__(self, index):
        return (is_image_cached(self.key),)


@pytest.mark.parametrize("name", ["deeplabv3plus", "early-fusion"])
def test_with_cached_images_a_batch_is_the_same_and_decodes_none(survey, name, monkeypatch):
    recipe = load_recipe(survey / "dataset.yaml", methods=name, settings_file=TINY[1])
    workspace = Workspace(recipe)
    scenes = [workspace.prepare(scene) for scene in workspace.splits["train"]]
    data = TrainingData(scenes, workspace.dataset.pixel_classes)
    method = make_method(name, recipe.resolve_settings(name).model_dump(), make_context(scenes, workspace.preparation))
    model = build_model(method)

    def sample_tensors():
        clear_image_cache()
        method.prepare_training(model, data)
        return list(iterate_tensors(method.sample(data, np.random.default_rng(0))))

    decoded = sample_tensors()
    monkeypatch.setattr(encoder_input, "_DECODED_IMAGE_DEVICES", ("cpu",))
    monkeypatch.setattr(decoded_images, "_MIN_SOURCE_PIXELS", 0)
    monkeypatch.setattr(tiles, "read_image", lambda *_: pytest.fail("a photograph was decoded"))
    stored = sample_tensors()
    ((is_stored_in_loader,),) = load_batches(
        StoredImageProbe((scenes[0].directory, 0, method.settings.image_side)), range(1), 1
    )
    clear_image_cache()
    assert is_stored_in_loader
    assert any(tensor.dtype == torch.uint8 and tensor.dim() == 4 for tensor in stored)
    assert all(torch.equal(first, second) for first, second in zip(decoded, stored, strict=True))
