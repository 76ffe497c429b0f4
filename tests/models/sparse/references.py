"""Outputs and gradients of MinkowskiEngine 0.5.4 and torch-points3d 1.3.0, in float64. No pixpoint layer is used.

After `make reference`, `python -m tests.models.sparse.references` writes them to FILE.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from pixpoint.models.sparse.minkowski import import_minkowski_engine

FILE = Path(__file__).with_name("references.safetensors")
SMALL_UNET = (4, 6), (1, 2), (5, 3)  # encoder widths, encoder block counts and decoder widths


def find_rows(query_cells, cells):
    rows = {tuple(cell): row for row, cell in enumerate(cells.tolist())}
    assert len(rows) == len(query_cells)
    return [rows[tuple(cell)] for cell in query_cells.tolist()]


def make_sparse_tensor(features, cells):
    return import_minkowski_engine().SparseTensor(features, torch.from_numpy(np.insert(cells, 0, 0, axis=1)).int())


def compute_layer_results(cells):
    engine, results = import_minkowski_engine(), {}
    torch.manual_seed(0)
    layers = {
        "within": engine.MinkowskiConvolution(4, 6, kernel_size=3, dimension=3),
        "down": engine.MinkowskiConvolution(6, 5, kernel_size=2, stride=2, dimension=3),
        "up": engine.MinkowskiConvolutionTranspose(5, 3, kernel_size=2, stride=2, dimension=3),
    }
    layer_input = make_sparse_tensor(torch.randn(len(cells), 4, dtype=torch.float64, requires_grad=True), cells)
    for kind, layer in layers.items():
        output = layer.double()(layer_input)
        feature_gradient, weight_gradient = torch.autograd.grad(
            output.F.sin().sum(), (layer_input.F, layer.kernel), retain_graph=True
        )
        tensors = {
            "sources": layer_input.C[:, 1:],
            "targets": output.C[:, 1:],
            "features": layer_input.F,
            "weight": layer.kernel,
        }
        tensors |= {"output": output.F, "of_features": feature_gradient, "of_weight": weight_gradient}
        results |= {f"{kind}/{name}": value for name, value in tensors.items()}
        layer_input = output
    return results


@torch.autograd.graph.allow_mutation_on_saved_tensors()  # its blocks add in place, which old torch allowed
def compute_unet_results(cells, down, blocks, up):
    engine = import_minkowski_engine()
    from torch_points3d.modules.SparseConv3d import modules
    from torch_points3d.modules.SparseConv3d import nn as sparse

    sparse.set_backend("minkowski")
    torch.manual_seed(0)
    widths = [down[0], *down]
    downs = [modules.ResNetDown([4, down[0]], kernel_size=3, stride=1, N=0)]
    downs += [modules.ResNetDown(widths[level : level + 2], N=count) for level, count in enumerate(blocks)]
    ups = []
    for inputs, skip, outputs in zip([down[-1], *up[:-1]], widths[-2::-1], up, strict=True):
        ups.append(modules.ResNetUp([inputs, inputs], N=1))  # DeepViewAgg's copy joins the skip after this convolution
        ups[-1].blocks = nn.Sequential(modules.ResBlock(inputs + skip, outputs, sparse.Conv3dTranspose))
    ups.append(modules.ResNetUp([up[-1], up[-1]], kernel_size=3, stride=1, N=1))
    backbone = nn.ModuleDict({"down_modules": nn.ModuleList(downs), "up_modules": nn.ModuleList(ups)})
    network = nn.ModuleDict({"backbone": backbone, "head": nn.Sequential(nn.Linear(up[-1], 5))}).double()
    results = {f"state/{name}": value.clone() for name, value in network.state_dict().items()}

    features = torch.randn(len(cells), 4, dtype=torch.float64, requires_grad=True)
    levels = [make_sparse_tensor(features, cells)]
    for stage in downs:
        levels.append(stage(levels[-1]))
    tensor = levels.pop()
    for stage in ups[:-1]:
        tensor = stage.blocks(engine.cat(stage.conv_in(tensor), levels.pop()))
    tensor = ups[-1](tensor, None)
    output = network["head"](tensor.F[find_rows(cells, tensor.C[:, 1:])])
    output.sin().sum().backward()
    results |= {f"gradient/{name}": parameter.grad for name, parameter in network.named_parameters()}
    return results | {"features": features.detach(), "of_features": features.grad, "output": output.detach()}


def compute_references():
    cells = np.random.default_rng(0).permutation(np.indices((12, 12, 5)).reshape(3, -1).T)[:200] - 5
    results = {"cells": torch.from_numpy(cells)} | compute_layer_results(cells)
    results |= {f"unet/{name}": value for name, value in compute_unet_results(cells, *SMALL_UNET).items()}
    return {name: value.detach().clone(memory_format=torch.contiguous_format) for name, value in results.items()}


if __name__ == "__main__":
    save_file(compute_references(), FILE)
