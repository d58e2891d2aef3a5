import pytest
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

from pu_lightning.results.scores import Scores


def test_scores_equal_their_definitions_over_uneven_batches():
    torch.manual_seed(0)
    probabilities, truth = (2 * torch.randn(501, 4)).softmax(dim=1), torch.randint(4, (501,))
    scores = Scores()
    for batch in zip(probabilities.split(100), truth.split(100), strict=True):
        scores.update(*batch)
    expected = {
        "test/accuracy": (probabilities.argmax(dim=1) == truth).float().mean().item(),
        "test/ece": multiclass_calibration_error(probabilities, truth, 4, n_bins=15).item(),
        "test/log_loss": torch.nn.functional.nll_loss(probabilities.log(), truth).item(),
    }
    assert scores.compute("test") == pytest.approx(expected, abs=1e-5)
