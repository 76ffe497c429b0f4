"""DeepChoice's view quality features and view weighting, against reference implementations."""

from functools import partial

import numpy as np
import torch
from measuring import measure_wall_time
from scipy import ndimage
from torch import nn

from pixpoint.geometry.threads import map_in_threads
from pixpoint.geometry.views.image_quality import WINDOW, compute_image_quality
from pixpoint.models.fusion.view_weighting import Observations, ViewTransformer
from pixpoint.runners.devices import choose_device

RNG = np.random.default_rng(0)
# In GridNet-HD, 2.45 billion points and 7,694 images; at ten views per point, 3.2 million pairs per image.
SIZE, PAIRS, VIEWS, CLASSES = (3956, 5280), 3_200_000, 10, 11


def compute_reference_quality(image, pixels):
    def compute_window_mean(values):
        return ndimage.uniform_filter(values, WINDOW)[pixels[:, 1], pixels[:, 0]].astype(float)

    red, green, blue = np.ascontiguousarray(image.transpose(2, 0, 1))
    grey = (np.float32(0.299 / 255) * red + np.float32(0.587 / 255) * green) + np.float32(0.114 / 255) * blue
    brightest, edges, level = np.maximum(np.maximum(red, green), blue), ndimage.laplace(grey), compute_window_mean(grey)
    deviation = np.sqrt(np.maximum(compute_window_mean(grey * grey) - level**2, 0))
    blur = 1 / (1 + (compute_window_mean(edges * edges) - compute_window_mean(edges) ** 2) / 0.05**2)
    snr = np.clip(20 * np.log10((level + 1e-3) / (deviation + 1e-3)) / 50, 0, 1)
    saturation = (brightest - np.minimum(np.minimum(red, green), blue)) / np.maximum(brightest, np.float32(1))
    return np.column_stack([2 * deviation, blur, snr, compute_window_mean(saturation)])


def measure_image_quality():
    image = RNG.integers(0, 256, (*SIZE, 3), np.uint8)
    for count in (PAIRS // 10, PAIRS):
        pixels = RNG.integers((4, 4), (SIZE[1] - 4, SIZE[0] - 4), (count, 2))
        pixels = pixels[np.lexsort(pixels.T // 64)]  # points come in spatial order
        compute_image_quality(image, pixels[:9])
        (seconds, actual), (reference_seconds, expected) = (
            measure_wall_time(lambda f=f, p=pixels: list(map_in_threads(lambda _: f(image, p), range(2))), 2)
            for f in (compute_image_quality, compute_reference_quality)
        )
        np.testing.assert_allclose(actual[0], expected[0], atol=1e-3)
        rate = seconds / 2 / count * VIEWS * 1e6
        print(
            f"Cues, {count:,} pairs a photograph: {reference_seconds / seconds:.1f} times as fast; "
            f"{rate:.2f} s per million points"
        )


@torch.no_grad()
def measure_weighting(count=200_000):
    transformer = ViewTransformer(6 + CLASSES).eval()
    reference = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(32, 1, 64, 0, batch_first=True), 2, enable_nested_tensor=False
    ).eval()
    for layer, reference_layer in zip(transformer.layers, reference.layers, strict=True):
        for source, target in zip(layer.parameters(), reference_layer.parameters(), strict=True):
            target.copy_(source)

    def compute_padded_weights(batch):
        scores = transformer.score(reference(transformer.embed(batch.inputs), src_key_padding_mask=~batch.valid))[
            ..., 0
        ]
        return scores.masked_fill(~batch.valid, -torch.inf).softmax(dim=1)

    for name, views in (("1 to 10", RNG.integers(1, VIEWS + 1, count)), ("10", np.full(count, VIEWS))):
        valid, inputs = (
            torch.arange(VIEWS) < torch.tensor(np.sort(views))[:, None],
            torch.rand(count, VIEWS, 6 + CLASSES),
        )

        def run_in_chunks(compute_weights, size, inputs=inputs, valid=valid):
            chunks = zip(inputs.split(size), valid.split(size), strict=True)
            return torch.cat(
                [compute_weights(Observations(chunk, chunk[..., 6:], is_valid)) for chunk, is_valid in chunks]
            )

        seconds, actual = measure_wall_time(lambda: run_in_chunks(transformer.compute_weights, 1 << 15), 2)
        reference_seconds, expected = min(
            (measure_wall_time(partial(run_in_chunks, compute_padded_weights, size)) for size in (512, 4096)),
            key=lambda timing: timing[0],
        )
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
        print(
            f"Weighting, {name} views: {reference_seconds / seconds:.1f} times as fast; "
            f"{seconds / count * 1e6:.1f} s per million points"
        )


if __name__ == "__main__":
    choose_device("cpu")
    measure_image_quality()
    measure_weighting()
