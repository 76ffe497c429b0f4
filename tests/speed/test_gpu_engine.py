"""The candidate GPU engine against the portable one in float64. Without a GPU, Triton interprets its kernels."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from pixpoint.geometry.kernel_maps import OFFSETS, build_pyramid
from pixpoint.models.norms import tolerate_single_values
from pixpoint.models.sparse.convolution import make_grid
from pixpoint.models.sparse.layouts import Layout
from pixpoint.models.sparse.unet import SparseUNet
from speed.gpu_engine.hierarchy import build_hierarchy

pytest.importorskip("triton")
from speed.gpu_engine import engine, graphs, normalization

ROOT = str(Path(__file__).parents[2])
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
pytestmark = pytest.mark.slow
needs_gpu = pytest.mark.skipif(DEVICE.type == "cpu", reason="no GPU")


@pytest.fixture(autouse=True)
def few_splits(monkeypatch):
    """The interpreter runs one program at a time."""
    if DEVICE.type == "cpu":
        monkeypatch.setattr(normalization, "_SPLITS", type(normalization._SPLITS)(2))
        monkeypatch.setattr("speed.gpu_engine.convolution._WEIGHT_PROGRAMS", 4)


def sample_cells(count, side=8, seed=0):
    return np.random.default_rng(seed).permutation(np.indices((side,) * 3).reshape(3, -1).T)[:count] - 3


def make_triton_grid(cells, depth):
    return engine.TritonGrid(build_hierarchy(torch.from_numpy(cells).to(DEVICE), depth))


def assert_near(actual, expected, tolerance):
    """Each tensor's largest error, relative to its largest value."""
    for value, reference in zip(actual, expected, strict=True):
        scale = float(reference.detach().abs().max()) or 1.0
        torch.testing.assert_close(value.cpu().double(), reference.cpu().double(), atol=tolerance * scale, rtol=0)


def compute_gradients(output, inputs):
    output_gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return output, *torch.autograd.grad(output, inputs, output_gradient.to(output))


@pytest.mark.parametrize(("count", "shift"), [(1, 0), (300, 0), (300, 2**40 + 1), (512, -(2**55))])
def test_kernel_maps_match_a_dictionary_of_cells(count, shift):
    cells = sample_cells(count) + shift
    levels = build_pyramid(cells, 2).cells
    maps = make_triton_grid(cells, 2).maps
    corners = np.indices((2, 2, 2)).reshape(3, -1).T[:, ::-1]

    def find_rows(level, queries):
        rows = {tuple(cell): row for row, cell in enumerate(levels[level].tolist())}
        return [[rows.get(tuple(cell), -1) for cell in line] for line in queries.tolist()]

    for level, level_cells in enumerate(levels):
        assert maps["within", level].table[:, :27].tolist() == find_rows(level, level_cells[:, None] + OFFSETS)
        if level:
            assert maps["down", level - 1].table.tolist() == find_rows(level - 1, 2 * level_cells[:, None] + corners)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-5), (torch.float16, 1e-3), pytest.param(torch.bfloat16, 1e-2, marks=needs_gpu)],
)
@pytest.mark.parametrize(
    ("kind", "count", "inputs", "outputs"),
    [
        ("within", 300, 5, 40),
        ("within", 1, 4, 4),
        ("down", 500, 33, 7),
        ("up", 300, 160, 16),
        pytest.param("within", 30_000, 96, 96, marks=needs_gpu),
        pytest.param("within", 3_000, 384, 256, marks=needs_gpu),
    ],
)
def test_convolution_matches_the_portable_engine(kind, count, inputs, outputs, dtype, tolerance):
    torch.manual_seed(0)
    cells = sample_cells(count, side=8 if count <= 512 else 50)
    level = int(kind == "up")
    shapes = (len(build_pyramid(cells, 1).cells[level]), inputs), (27 if kind == "within" else 8, inputs, outputs)
    operands = [torch.randn(shape).to(DEVICE, dtype).requires_grad_() for shape in shapes]
    float64_operands = [tensor.detach().cpu().double().requires_grad_() for tensor in operands]
    actual = compute_gradients(make_triton_grid(cells, 1).convolve(kind, *operands, level), operands)
    assert_near(
        actual,
        compute_gradients(make_grid(cells, 1).convolve(kind, *float64_operands, level), float64_operands),
        tolerance,
    )


@pytest.mark.parametrize(("training", "relu", "count"), [(True, True, 400), (True, False, 1), (False, True, 30)])
def test_normalization_matches_torch_even_at_a_large_mean(training, relu, count):
    torch.manual_seed(0)
    cells = sample_cells(count)
    operands = 1000 + torch.randn(count, 40), torch.randn(count, 40)
    initial_norm = nn.BatchNorm1d(40, momentum=0.3).train(training)
    for value in (
        initial_norm.weight,
        initial_norm.bias,
        initial_norm.running_mean.add_(1000),
        initial_norm.running_var,
    ):
        value.data += torch.rand(40)
    results = []
    for grid, target in [(make_triton_grid(cells, 0), (DEVICE,)), (make_grid(cells, 0), ("cpu", torch.float64))]:
        norm = tolerate_single_values(copy.deepcopy(initial_norm).to(*target))
        features, residual = (tensor.to(*target, copy=True).requires_grad_() for tensor in operands)
        output = grid.normalize(norm, features, 0, relu, residual)
        results.append([*compute_gradients(output, [features, residual, *norm.parameters()]), *norm.buffers()])
    assert_near(*results, 2e-4)


def replay_eagerly(function, pool):
    """Mock a CUDA graph."""
    function()
    return torch.enable_grad()(function)


@pytest.fixture
def unets(monkeypatch):
    """A U-Net on DEVICE and its float64 copy, with statistics that a repeated update leaves unchanged."""
    torch.manual_seed(0)
    unet = SparseUNet(3, Layout(4, (8,), (1,), (8,), embedded=True))
    if DEVICE.type == "cpu":
        monkeypatch.setattr(graphs, "record_graph", replay_eagerly)
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
        unet.refine = None
    return copy.deepcopy(unet).to(DEVICE), unet.double()


def run_unet(unet, cells):
    parameter = next(unet.parameters())
    features = torch.randn(len(cells), 3, generator=torch.Generator().manual_seed(0)).to(parameter).requires_grad_()
    is_reference = parameter.dtype == torch.float64
    grid = make_grid(cells, 1) if is_reference else engine.make_triton_grid(torch.from_numpy(cells).to(DEVICE), 1)
    return unet(features, grid), [features, *unet.parameters()]


def test_graphs_accept_any_batch_size_and_are_recorded_again_only_for_larger_ones(unets):
    recorded = []
    for seed, count in enumerate([40, 60, 20]):
        cells = sample_cells(count, side=4, seed=seed)
        assert_near(*(compute_gradients(*run_unet(unet, cells)) for unet in unets), 1e-4)
        recorded.append(graphs._graphs[unets[0]])
    assert recorded[0] is not recorded[1] is recorded[2]
    if DEVICE.type == "cuda":  # the mock graph also runs when it is recorded
        assert_near(*(unet.buffers() for unet in unets), 1e-5)


def test_a_second_forward_pass_leaves_the_gradients_of_the_first(unets):
    results = []
    for unet in unets:
        passes = [run_unet(unet, sample_cells(count, side=4, seed=count)) for count in (40, 30)]
        results.append([tensor for output, inputs in passes for tensor in compute_gradients(output, inputs)])
    assert_near(*results, 1e-4)


@needs_gpu
def test_results_repeat_exactly_whatever_the_capacity(unets):
    results = []
    for count in (20_000, 60_000, 20_000):
        with torch.autocast("cuda", torch.bfloat16):
            output, inputs = run_unet(unets[0], sample_cells(count, side=50))
        results.append(compute_gradients(output, inputs))
    torch.testing.assert_close(results[0], results[2], atol=0, rtol=0)


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_and_fit_a_small_gpu(capability, tmp_path):
    """Compilation needs no GPU, but a process with TRITON_INTERPRET=0."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path), "PYTHONPATH": ROOT}
    script = Path(__file__).with_name("compile_kernels.py")
    subprocess.run([sys.executable, script, str(capability)], env=environment, check=True)
