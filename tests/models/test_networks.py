from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from pixpoint.errors import InputError
from pixpoint.methods.base import Context
from pixpoint.models.fusion.lifters import ViewAttention, sample_at_pixels
from pixpoint.models.fusion.view_weighting import Observations, ViewTransformer
from pixpoint.models.image import encoders
from pixpoint.models.losses import compute_inverse_log_weights, cross_entropy, ohem_cross_entropy
from pixpoint.models.sparse.batches import CropBatch
from pixpoint.runners.checkpoints import make_method

PUBLISHED_FUSION = {"features": ["altitude"], "encoder": "deep-stem-resnet18"}


def count_parameters(name, classes, **settings):
    model = make_method(name, settings, Context(classes, classes, 0.05)).build()
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("res16unet", {}, 30_456_431),
        ("res16unet-rgb", {}, 30_456_431),
        ("res16unet", {"network": "minkunet34"}, 57_144_911),
        ("res16unet", {"network": "minkunet34c"}, 37_847_023),
        ("early-fusion", PUBLISHED_FUSION, 44_322_379),
        ("early-fusion", PUBLISHED_FUSION | {"level_widths": None, "bilinear": False}, 46_295_583),
        ("late-feature-fusion", PUBLISHED_FUSION, 43_965_611),
    ],
)
def test_parameter_counts(name, settings, count):
    assert count_parameters(name, 15, **settings) == count


def test_rounded_parameter_counts():
    features = ["rgb", "shape", "one"]
    assert round(count_parameters("res16unet-rgb", 13, network="res18unet", features=features) / 1e6, 2) == 14.31
    assert round(count_parameters("point-transformer", 15) / 1e6, 1) == 9.3
    assert round(count_parameters("deepchoice-mlp", 11) / 1e6, 2) == 0.09
    assert round(count_parameters("deepchoice-transformer", 11) / 1e6, 2) == 0.02
    assert count_parameters("upernet", 11, decoder_width=512) == pytest.approx(
        60e6, rel=0.02
    )  # it has no auxiliary head


def test_view_attention_matches_a_loop_over_points():
    torch.manual_seed(0)
    attention, point_index = ViewAttention(5, 10).eval(), torch.tensor([2, 0, 2, 1, 2, 0])
    features, conditions = torch.randn(6, 5), torch.randn(6, 8)
    pooled = attention(features, conditions, point_index, 3)
    for point in range(3):
        view_features, n = attention.each(conditions[point_index == point]), int((point_index == point).sum())
        summary = attention.summary(
            torch.cat([view_features.max(dim=0).values, torch.tensor([(n + 1e-3) ** -0.5])])[None]
        )
        scores = attention.score(attention.joint(torch.cat([view_features, summary.expand(n, -1)], dim=1)))
        weights, gate = (scores / n**0.5).softmax(dim=0), scores.max(dim=0).values.relu().tanh()
        blocks = attention.value(features[point_index == point]).split([3, 3, 2, 2], dim=1)
        torch.testing.assert_close(pooled[point], torch.cat([gate[g] * (weights[:, g] @ blocks[g]) for g in range(4)]))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_sample_at_pixels_matches_grid_sample(mode):
    torch.manual_seed(0)
    maps, xy, crop = torch.randn(2, 3, 4, 6), torch.rand(200, 2) * torch.tensor([48, 32]), torch.randint(2, (200,))
    grid = (xy / torch.tensor([24, 16]) - 1).expand(2, 1, -1, -1)
    expected = functional.grid_sample(maps, grid, mode, "border", align_corners=False)[crop, :, 0, torch.arange(200)]
    torch.testing.assert_close(
        sample_at_pixels(maps, CropBatch(None, crop, xy), (32, 48), mode == "bilinear"), expected
    )


def test_view_transformer_matches_the_padded_torch_encoder():
    torch.manual_seed(0)
    transformer, inputs = ViewTransformer(17), torch.randn(50, 10, 17)
    for parameter in transformer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    valid, tokens = torch.arange(10) < torch.randint(1, 11, (50, 1)), transformer.embed(inputs)
    names = {
        "project.": "self_attn.in_proj_",
        "merge": "self_attn.out_proj",
        "expand": "linear1",
        "contract": "linear2",
    }
    for layer in transformer.layers:
        reference, state = nn.TransformerEncoderLayer(32, 1, 64, 0, batch_first=True), layer.state_dict()
        for old, new in names.items():
            state = {name.replace(old, new): value for name, value in state.items()}
        reference.load_state_dict(state)
        tokens = reference(tokens, src_key_padding_mask=~valid)
    expected = transformer.score(tokens)[..., 0]
    torch.testing.assert_close(transformer.compute_scores(inputs, valid)[valid], expected[valid])
    with torch.no_grad():  # as in prediction
        weights = expected.masked_fill(~valid, -torch.inf).softmax(dim=1)
        torch.testing.assert_close(transformer.compute_weights(Observations(inputs, None, valid)), weights)


def test_inverse_log_weights_reproduce_the_fusion_study():
    millions = [
        3847.8,
        1625.9,
        4709.6,
        705.2,
        557.2,
        92.1,
        0.3,
        31.9,
        9157.5,
        793.9,
        1949.3,
        11.4,
        7.7,
        1512.0,
        127.3,
        4.9,
        6.0,
        6.8,
        2.8,
    ]
    table = [
        0.818,
        0.851,
        0.810,
        0.886,
        0.896,
        0.984,
        1.437,
        1.045,
        0.787,
        0.881,
        0.844,
        1.111,
        1.139,
        0.854,
        0.967,
        1.172,
        1.156,
        1.147,
        1.215,
    ]
    assert compute_inverse_log_weights(np.array(millions) * 1e6) == pytest.approx(table, abs=0.0065)
    assert compute_inverse_log_weights(np.array([0, 5, 5])).tolist() == [0, 1, 1]


def test_losses_match_their_definitions():
    torch.manual_seed(0)
    logits, labels, weights = 3 * torch.randn(2, 4, 9, 9), torch.randint(5, (2, 9, 9)), torch.rand(4)
    labels[labels == 4] = 255
    for class_weights in (None, weights):
        torch.testing.assert_close(
            cross_entropy(logits, labels, class_weights),
            functional.cross_entropy(logits, labels, class_weights, ignore_index=255),
        )
    pixel_losses = functional.cross_entropy(logits, labels, ignore_index=255, reduction="none")[labels != 255]
    hard_losses = pixel_losses[(-pixel_losses).exp() < 0.1]
    torch.testing.assert_close(ohem_cross_entropy(logits, labels, 0.1, 3), hard_losses.mean())
    torch.testing.assert_close(
        ohem_cross_entropy(logits, labels, 0.1, len(hard_losses) + 9),
        pixel_losses.sort().values[-len(hard_losses) - 9 :].mean(),
    )
    torch.testing.assert_close(ohem_cross_entropy(logits, labels, 0.7, 100_000), pixel_losses.mean())


@pytest.mark.parametrize(
    "name", ["resnet10t", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "deep-stem-resnet18"]
)
def test_an_encoder_loads_a_checkpoint_or_rejects_it(name, tmp_path):
    source = encoders.DeepStemResNet18() if name == encoders.DEEP_STEM else encoders.timm.create_model(name)
    torch.save(
        {"state_dict": {f"backbone.{key}": value for key, value in source.state_dict().items()}}, tmp_path / "a.pth"
    )
    encoder = encoders.make_encoder(name)
    encoders.load_encoder_weights(encoder, encoders.EncoderConfig(name), str(tmp_path / "a.pth"))
    assert all(torch.equal(*pair) for pair in zip(encoder.parameters(), source.parameters(), strict=False))
    assert [level.shape[1] for level in encoder(torch.zeros(2, 3, 64, 96))] == list(encoder.out_channels)
    save_file(dict(list(source.state_dict().items())[:5]), tmp_path / "part.safetensors")
    torch.save(nn.Linear(1, 1), tmp_path / "code.pth")
    for file, cause in [
        ("part.safetensors", "does not fit"),
        ("code.pth", "plain tensors"),
        ("absent.pth", "no such file"),
    ]:
        with pytest.raises(InputError, match=cause):
            encoders.load_encoder_weights(encoder, encoders.EncoderConfig(name), str(tmp_path / file))


def test_unreachable_hub_weights_are_an_error(monkeypatch):
    encoder = encoders.make_encoder("resnet10t")

    def raise_connection_error(*_, **__):
        raise ConnectionError("offline")

    monkeypatch.setattr("pixpoint.models.image.hub.hf_hub_download", raise_connection_error)
    with pytest.raises(InputError, match="cannot be had"):
        encoders.load_encoder_weights(encoder, encoders.EncoderConfig("resnet10t"), "hub")


def test_cityscapes_weights_in_deepviewagg_layout_load(tmp_path):
    source = encoders.DeepStemResNet18().eval()
    stages = {f"layer{index}": getattr(source, f"layer{index}") for index in range(1, 5)}
    stem = nn.Sequential(source.conv1, source.bn1, nn.ReLU(), nn.MaxPool2d(3, 2))
    nn.init.uniform_(source.bn1.running_mean)
    published = nn.Sequential(OrderedDict(layer0=stem, **stages)).eval()
    torch.save(published.state_dict(), path := tmp_path / "resnet18_SFSegNets.pth")
    encoder = encoders.DeepStemResNet18().eval()
    encoders.load_encoder_weights(encoder, encoders.EncoderConfig("deep-stem-resnet18"), str(path))
    images = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(encoder(images)[-1], published(images))
    with pytest.raises(InputError, match="encoder=deep-stem-resnet18"):
        encoders.load_encoder_weights(encoder, encoders.EncoderConfig("resnet18"), str(path))
