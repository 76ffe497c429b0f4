"""Kernel maps in torch, as a GPU builds them, against those of the compiled loops."""

import numpy as np
import pytest
import torch

from pixpoint.errors import InputError
from pixpoint.models.sparse import torch_engine
from pixpoint.models.sparse.convolution import make_grid
from pixpoint.models.sparse.device_maps import build_pairs

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def list_pairs(pairs):
    """Sorted, since the order within an offset is unspecified."""
    rows = list(zip(pairs.source.rows.tolist(), pairs.target.rows.tolist(), strict=True))
    return pairs.source.count, pairs.target.count, [(offset, sorted(rows[span])) for offset, span in pairs.spans]


@pytest.mark.parametrize("shift", [0, -5, 2**40 + 1, -(2**55)])
@pytest.mark.parametrize(("count", "depth"), [(1, 2), (40, 0), (700, 3), (1728, 4)])
def test_pairs_equal_those_of_the_compiled_loops(count, depth, shift, monkeypatch):
    cells = np.random.default_rng(count).permutation(np.indices((12, 12, 12)).reshape(3, -1).T)[:count] + shift
    expected = make_grid(cells, depth).get_maps()
    monkeypatch.setattr(torch_engine, "NUMBA_DEVICES", ())
    monkeypatch.setattr(torch_engine, "build_pyramid", None)
    for actual_maps, expected_maps in zip(make_grid(cells, depth).to(DEVICE).get_maps(), expected, strict=True):
        assert list(map(list_pairs, actual_maps)) == list(map(list_pairs, expected_maps))


def test_an_extent_beyond_64_bits_is_refused():
    with pytest.raises(InputError, match="spans the voxels"):
        build_pairs(torch.tensor([[0, 0, 0], [2**22] * 3]), 1)
