import numpy as np
import pytest
import torch
from torch.nn import functional

from pixpoint.geometry.kernel_maps import build_pyramid, concatenate_samples
from pixpoint.models.sparse import pair_products
from pixpoint.models.sparse.convolution import make_grid
from pixpoint.models.sparse.unet import Layout, SparseUNet

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def sample_cells(seed, side=8, count=150):
    return np.random.default_rng(seed).permutation(np.indices((side,) * 3).reshape(3, -1).T)[:count]


def convolve_dense(kind, features, weight, sources, targets):
    side, size = (4 if kind == "up" else 8), (3 if kind == "within" else 2)
    volume = features.new_zeros(side, side, side, features.shape[1]).index_put(
        tuple(torch.from_numpy(sources).T), features
    )
    kernel = weight.reshape(size, size, size, *weight.shape[1:])  # z, y, x: x is fastest
    volume = volume.permute(3, 0, 1, 2)[None]
    if kind == "up":
        output = functional.conv_transpose3d(volume, kernel.permute(3, 4, 2, 1, 0), stride=2)
    else:
        output = functional.conv3d(volume, kernel.permute(4, 3, 2, 1, 0), stride=4 - size, padding=size - 2)
    return output[0].permute(1, 2, 3, 0)[tuple(targets.T)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shift", [0, -6, 2**40, -(2**55)])
@pytest.mark.parametrize("count", [1, 150])
@pytest.mark.parametrize("kind", ["within", "down", "up"])
def test_values_and_gradients_match_dense_convolution(kind, count, shift, device):
    torch.manual_seed(0)
    fine = sample_cells(count, count=count)
    coarse = build_pyramid(fine + shift, 1).cells[1] - shift // 2
    assert {*map(tuple, coarse)} == {*map(tuple, fine // 2)}
    sources, targets = {"within": (fine, fine), "down": (fine, coarse), "up": (coarse, fine)}[kind]
    features = torch.randn(len(sources), 5, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(27 if kind == "within" else 8, 5, 4, dtype=torch.float64, requires_grad=True)
    grid = make_grid(fine + shift, 1).to(torch.device(device))
    actual = grid.convolve(kind, features.to(device), weight.to(device), int(kind == "up")).cpu()
    expected, output_gradient = convolve_dense(kind, features, weight, sources, targets), torch.randn_like(actual)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(output, (features, weight), output_gradient) for output in (actual, expected))
    )


@pytest.mark.parametrize("devices", [("cpu",), ()], ids=["counting sort", "a GPU's sort"])
@pytest.mark.parametrize("pair_count", [0, 1, 300])
def test_products_are_summed_by_row(pair_count, devices, monkeypatch):
    monkeypatch.setattr(pair_products, "COUNTING_SORT_DEVICES", devices)
    rows = np.random.default_rng(0).integers(3, 200, pair_count, np.int32)  # the first and last rows get nothing
    products = torch.randn(pair_count, 4, dtype=torch.float64)
    expected = np.zeros((210, 4))
    np.add.at(expected, rows, products.numpy())
    row_index = pair_products.RowIndex.from_numpy(rows, 210).to(torch.device("cpu"))
    assert row_index.rows.dtype == torch.int64 and row_index.sum_by_row(products).numpy() == pytest.approx(expected)


def make_small_unet():
    torch.manual_seed(0)
    return SparseUNet(3, Layout(8, (8, 8, 8), (1, 1, 1), (8, 8, 8))).eval()


def test_rows_keep_the_order_of_the_input():
    unet, cells, features = make_small_unet(), sample_cells(0) - 3, torch.randn(150, 3)
    order = np.random.default_rng(1).permutation(150)
    torch.testing.assert_close(
        unet(features[order], make_grid(cells[order], 3)), unet(features, make_grid(cells, 3))[order]
    )


def test_samples_of_a_batch_are_independent():
    unet, cells, features = make_small_unet(), [sample_cells(0) - 3, sample_cells(1) + 5], torch.randn(2, 150, 3)
    expected = torch.cat(
        [unet(sample_features, make_grid(sample, 3)) for sample_features, sample in zip(features, cells, strict=True)]
    )
    torch.testing.assert_close(unet(features.flatten(0, 1), make_grid(concatenate_samples(cells, 3), 3)), expected)


def test_mixed_precision_stays_close():
    unet, grid, features = make_small_unet(), make_grid(sample_cells(0), 3), torch.randn(150, 3)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = unet(features, grid)
    mixed.sum().backward()
    torch.testing.assert_close(mixed.float(), unet(features, grid), atol=0.05, rtol=0.05)
    assert unet.stem.conv.weight.grad.dtype == torch.float32
