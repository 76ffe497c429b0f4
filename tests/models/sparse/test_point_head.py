import pytest
import torch

from pixpoint.models.sparse.batches import VoxelBatch
from pixpoint.models.sparse.point_network import Heads, PointHead


@torch.no_grad()
def test_backbone_dropout_removes_whole_voxels_in_training_only():
    torch.manual_seed(0)
    batch, features = VoxelBatch.from_voxels(torch.randn(2000, 3), None), torch.randn(2000, 8)
    head, plain = PointHead(3, 8, 4, Heads(16, backbone_dropout=0.25)), PointHead(3, 8, 4, Heads(16))
    plain.load_state_dict(head.state_dict())
    (actual,) = head.compute_branches(features, batch)
    (dropped,), (kept,) = (plain.compute_branches(scale * features, batch) for scale in (0, 4 / 3))
    is_dropped = (actual == dropped).all(dim=1)
    assert is_dropped.float().mean() == pytest.approx(0.25, abs=0.04)
    torch.testing.assert_close(actual[~is_dropped], kept[~is_dropped])
    plain.load_state_dict(head.state_dict())
    torch.testing.assert_close(*(model.eval().compute_branches(features, batch) for model in (head, plain)))
