"""Against MinkowskiEngine and torch-points3d: their stored results always, and the engine itself where installed."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pixpoint.geometry.kernel_maps import build_pyramid
from pixpoint.models.sparse.batches import VoxelBatch
from pixpoint.models.sparse.convolution import make_grid
from pixpoint.models.sparse.layouts import LAYOUTS, Layout
from pixpoint.models.sparse.point_network import PointNetwork
from pixpoint.models.weights import convert_from_torch_points3d
from tests.models.sparse import references
from tests.support import TINY, make_set_options, read_results, run_command

needs_references = pytest.mark.skipif(
    not (find_spec("MinkowskiEngine") and find_spec("torch_points3d")), reason="needs 'make reference'"
)
CELLS = np.random.default_rng(0).permutation(np.indices((40, 40, 6)).reshape(3, -1).T)[:2500] - 17


def select_by_prefix(tensors, prefix):
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


@pytest.mark.parametrize("kind", ["within", "down", "up"])
def test_each_layer_matches_minkowski_engine(kind):
    stored = load_file(references.FILE)
    reference, cells = select_by_prefix(stored, f"{kind}/"), stored["cells"].numpy()
    coarse = build_pyramid(cells, 1).cells[1]
    sources, targets = {"within": (cells, cells), "down": (cells, 2 * coarse), "up": (2 * coarse, cells)}[kind]
    source_rows = references.find_rows(sources, reference["sources"])
    target_rows = references.find_rows(targets, reference["targets"])
    features, weight = reference["features"][source_rows].requires_grad_(), reference["weight"].requires_grad_()
    output = make_grid(cells, 1).convolve(kind, features, weight, int(kind == "up"))
    feature_gradient, weight_gradient = torch.autograd.grad(output.sin().sum(), (features, weight))
    torch.testing.assert_close(output, reference["output"][target_rows])
    torch.testing.assert_close(feature_gradient, reference["of_features"][source_rows])
    torch.testing.assert_close(weight_gradient, reference["of_weight"])


def compare_networks(reference, cells, layout):
    network = PointNetwork(4, layout, reference["output"].shape[1]).double()
    network.load_state_dict(convert_from_torch_points3d(select_by_prefix(reference, "state/")))
    features = reference["features"].requires_grad_()
    output = network(VoxelBatch.from_voxels(features, make_grid(cells, len(layout.down))))
    output.sin().sum().backward()
    torch.testing.assert_close(output, reference["output"])
    torch.testing.assert_close(features.grad, reference["of_features"])
    gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
    torch.testing.assert_close(gradients, convert_from_torch_points3d(select_by_prefix(reference, "gradient/")))


def test_a_small_unet_matches_that_of_torch_points3d():
    stored = load_file(references.FILE)
    compare_networks(select_by_prefix(stored, "unet/"), stored["cells"].numpy(), Layout(4, *references.SMALL_UNET))


@needs_references
def test_the_stored_results_are_those_of_the_installed_references():
    torch.testing.assert_close(references.compute_references(), load_file(references.FILE), check_stride=False)


@needs_references
def test_res16unet34_made_of_torch_points3d_blocks_loads_into_point_network():
    reference = references.compute_unet_results(CELLS, (32, 64, 128, 256), (2, 3, 4, 6), (128, 128, 96, 96))
    compare_networks(reference, CELLS, LAYOUTS["res16unet34"])


@needs_references
def test_both_engines_agree_on_the_same_weights():
    torch.manual_seed(0)
    network, features = PointNetwork(4, LAYOUTS["res18unet"], 5).double(), torch.randn(len(CELLS), 4).double()
    outputs = [network(VoxelBatch.from_voxels(features, make_grid(CELLS, 4, name))) for name in ("torch", "minkowski")]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(output.square().mean(), list(network.parameters())) for output in outputs)
    )


@needs_references
def test_a_run_trains_on_either_engine(survey, tmp_path):
    for engine in ("torch", "minkowski"):
        arguments = (
            "--out",
            tmp_path / engine,
            "--methods",
            "res16unet,early-fusion",
            *TINY,
            *make_set_options(engine=engine),
        )
        run_command("run", survey, *arguments).assert_success()
    first, second = (read_results(tmp_path / engine).query("metric == 'oa'").value for engine in ("torch", "minkowski"))
    assert first.tolist() == pytest.approx(second.tolist(), abs=0.5)
