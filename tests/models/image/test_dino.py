import pytest
import torch
from torch.nn import functional

from pixpoint.errors import InputError
from pixpoint.methods import METHODS
from pixpoint.models.image import hub
from pixpoint.models.image.dino import Dino
from pixpoint.models.image.encoders import make_encoder

NAME = "facebook/dinov2-small"


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("through_timm", [False, True])
def test_position_embeddings_are_resized_bicubically_by_output_size(antialias, through_timm):
    if through_timm:
        model = make_encoder("vit_small_patch14_dinov2", dino_antialias=antialias).model.model
    else:
        model = Dino(NAME, 1, antialias)
    images, block_inputs = torch.randn(1, 3, 3 * 14, 40 * 14), []
    model.blocks[0].register_forward_pre_hook(lambda _, inputs: block_inputs.append(inputs[0]))
    model.eval().forward_features(images)
    grid = model.pos_embed[0, 1:].T.reshape(1, -1, 37, 37)
    patches = model.patch_embed.proj(images) + functional.interpolate(
        grid, (3, 40), mode="bicubic", antialias=antialias
    )
    expected = torch.cat([model.cls_token[0] + model.pos_embed[0, :1], patches[0].flatten(1).T])
    torch.testing.assert_close(block_inputs[0][0], expected)


def test_cached_features_are_not_shared_across_antialiasing():
    plain, antialiased = Dino(NAME, 1), Dino(NAME, 1, antialias=True)
    antialiased.load_state_dict(plain.state_dict())
    assert plain.digest != antialiased.digest


@pytest.mark.parametrize("method", ["dino-probe", "dino-fusion", "deeplabv3plus", "late-fusion"])
def test_only_a_model_stored_without_the_setting_antialiases(method):
    settings_type = METHODS.settings_type(method)
    assert settings_type.complete_stored_values({"loss": "ce"})["dino_antialias"] and not settings_type().dino_antialias


@pytest.mark.parametrize("error", [Exception("connection reset"), RuntimeError("CAS service error"), TimeoutError()])
def test_any_failed_download_names_the_repository_and_the_cause(error, monkeypatch):
    def fail_download(*arguments, **options):
        raise error

    monkeypatch.setattr(hub, "hf_hub_download", fail_download)
    with pytest.raises(InputError, match=f"{NAME}.*{str(error) or 'TimeoutError'}"):
        hub.download_hub_weights(NAME, "weights")


def test_a_gpus_float16_products_give_the_features_of_float32(monkeypatch):
    torch.manual_seed(0)
    model = Dino(NAME, 2).eval()
    for block in model.blocks:
        block.ls1.gamma.fill_(1), block.ls2.gamma.fill_(1)
    image = torch.randint(256, (30, 60, 3), dtype=torch.uint8).numpy()
    expected = torch.from_numpy(model.encode(image, 56)).float()
    monkeypatch.setattr("pixpoint.models.image.dino.HALF_DEVICES", ("cpu",))
    actual = torch.from_numpy(model.encode(image, 56)).float()
    assert actual.shape == (2, 4, 384) and 0 < (actual - expected).norm() / expected.norm() < 2e-3
