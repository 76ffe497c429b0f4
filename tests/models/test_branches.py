import torch
from torch.nn import functional

from pixpoint.models.branches import Branch, compute_mean_loss
from pixpoint.models.losses import cross_entropy


def test_branches_have_equal_weight_whatever_their_sizes():
    torch.manual_seed(0)
    labels = torch.randint(4, (103,))
    many, few = torch.randn(100, 4), torch.randn(3, 4)
    actual = compute_mean_loss(cross_entropy, [Branch(many, slice(100)), Branch(few, torch.arange(100, 103))], labels)
    expected = functional.cross_entropy(many, labels[:100]) + functional.cross_entropy(few, labels[100:])
    torch.testing.assert_close(actual, expected / 2)
