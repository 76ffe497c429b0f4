import numpy as np
import torch

from pixpoint.geometry.kernel_maps import build_pyramid, concatenate_samples
from pixpoint.models.sparse.serialisation import GROUP_SIZE, compute_morton_codes, serialise_levels
from pixpoint.models.sparse.transformer import AttentionBlock, apply_rotary_embedding

RNG = np.random.default_rng(0)
SAMPLES = [np.unique(RNG.integers(0, side, (count, 3)), axis=0) for side, count in ((40, 3000), (6, 20), (30, 900))]
CELLS = concatenate_samples(SAMPLES, 3)
SAMPLE = np.repeat(np.arange(3), [len(cells) for cells in SAMPLES])


def test_z_order_interleaves_the_bits():
    assert compute_morton_codes(np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [2, 0, 0], [5, 3, 1]])).tolist() == [
        1,
        2,
        4,
        8,
        87,
    ]


def test_levels_match_the_pyramid_and_no_group_mixes_samples():
    levels = serialise_levels(CELLS, SAMPLE, 3, 2)
    starts = [CELLS[index == SAMPLE, 0].min() // 8 * 8 for index in range(3)]
    for level, (cells, curves), expected in zip((2, 3), levels, build_pyramid(CELLS, 3).cells[2:], strict=True):
        assert (cells.numpy() == expected).all()
        sample = np.searchsorted(starts, expected[:, 0] << level, side="right")
        for voxel, filled, inverse_index in curves:
            assert voxel.flatten()[inverse_index].tolist() == list(range(len(cells))) and filled.sum() == len(cells)
            assert all(
                len(set(sample[row[is_filled].numpy()])) == 1 for row, is_filled in zip(voxel, filled, strict=True)
            )
            assert len(voxel) == sum(-(-np.bincount(sample)[1:] // GROUP_SIZE))


def test_rotary_embedding_depends_only_on_relative_positions():
    torch.manual_seed(0)
    query, key = torch.randn(2, 9, 1, 24)
    query_cells, key_cells = torch.randint(50, (2, 9, 3)).float()

    def compute_dot_product(query_shift, key_shift):
        return (
            apply_rotary_embedding(query, query_cells + query_shift)
            * apply_rotary_embedding(key, key_cells + key_shift)
        ).sum(dim=2)

    torch.testing.assert_close(compute_dot_product(0, 0), compute_dot_product(37, 37), atol=1e-3, rtol=0)
    assert (compute_dot_product(0, 0) - compute_dot_product(0, 1)).abs().max() > 0.5


def test_attention_matches_a_loop_over_groups():
    torch.manual_seed(0)
    cells, (groups, _) = serialise_levels(CELLS, SAMPLE, 2, 1)[0]
    block, features = AttentionBlock(24), torch.randn(len(cells), 24)
    actual = block.attend(features, cells, groups)
    for row, is_filled in zip(groups.voxel, groups.filled, strict=True):
        members = row[is_filled]
        query, key, value = block.project(features[members]).chunk(3, dim=1)
        query, key = (apply_rotary_embedding(vectors[:, None], cells[members])[:, 0] for vectors in (query, key))
        torch.testing.assert_close(actual[members], (query @ key.T / 24**0.5).softmax(dim=1) @ value)
