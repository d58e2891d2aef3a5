import pytest
import torch

from pu_lightning.heads import UNLABELED, ModifiedSoftmax
from pu_lightning.model.network import Network
from pu_lightning.recipes.finetune.calibration import calibrate


def count_after_calibrating(features, p_true, frequency_learned):
    """The features are the network's log odds of the one class, of which a tenth is labeled."""
    is_known = torch.rand(len(features)) < p_true
    labels = torch.where(is_known & (torch.rand(len(features)) < 0.1), 0, UNLABELED)
    network = Network(torch.nn.Identity(), ModifiedSoftmax(1, True)).requires_grad_(False)
    network.linear.load_state_dict({"weight": torch.tensor([[1.0], [0]]), "bias": torch.zeros(2)})
    network.head.log_b2.fill_(-torch.tensor(frequency_learned).logit())
    calibrate(network, network(features[:, None]), labels, torch.ones(len(labels)))
    return network.head.posterior(network(features[:, None]), labels)[:, 0].sum() / is_known.sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_levels_off_below_one_is_counted_whole(seed):
    torch.manual_seed(seed)
    is_known = torch.arange(1200) < 600
    features = torch.where(is_known, torch.tensor(0.75).logit(), -8) + 0.1 * torch.randn(1200)
    assert count_after_calibrating(features, is_known.float(), 0.1 / 0.75) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shrunk_by", [0, 2])
def test_an_edge_is_put_where_the_held_out_labels_thin_out(seed, shrunk_by):
    torch.manual_seed(seed)
    log_odds = 4 * torch.randn(20_000)
    assert count_after_calibrating(log_odds - shrunk_by, log_odds.sigmoid(), 0.1) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_network_with_few_labels_is_not_made_sure(seed):
    torch.manual_seed(seed)
    logits = 0.8 * torch.randn(10_000, 7)
    truth = torch.distributions.Categorical(logits=logits).sample()
    labels = truth.masked_fill((truth == 6) | (torch.rand(len(truth)) > 0.02), UNLABELED)
    network = Network(torch.nn.Identity(), ModifiedSoftmax(6, True, floor=False)).requires_grad_(False)
    network.linear.load_state_dict({"weight": torch.eye(7), "bias": torch.zeros(7)})
    network.head.log_b2.fill_(-torch.tensor(0.02).logit())
    calibrate(network, logits, labels, torch.ones(len(labels)))
    confidence, guesses = network(logits).softmax(dim=1).max(dim=1)
    assert confidence.mean().item() == pytest.approx((guesses == truth).float().mean().item(), abs=0.08)
