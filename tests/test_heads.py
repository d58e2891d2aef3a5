import math
from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from pu_lightning.heads import UNLABELED, ModifiedSoftmax, SmoothedSoftmax, StandardSoftmax

NO_FLOOR, WITH_FLOOR = (partial(ModifiedSoftmax, floor=floor) for floor in (False, True))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def modified(b, garbage):
    head = NO_FLOOR(len(b), garbage)
    head.log_b2.data = torch.tensor(b).square().log()
    return head


def randomised(head):
    for parameter in head.parameters():
        parameter.data.normal_(std=1)
    if head.learns_mix_ups:
        others = torch.rand(head.num_labels, head.num_labels).fill_diagonal_(1).argsort(dim=1)
        head.look_alikes.copy_(others[:, : head.look_alikes.shape[1]])
        head.mix_up_odds.uniform_()
    return head


def test_worked_example():
    head, close = modified([1.0, 2.0], garbage=True), partial(assert_close, atol=1e-4, rtol=0)
    logits = torch.tensor([[2.0, 0.0, -1.0]]) + torch.tensor([2.0, 5.0, 1.0]).log()  # z = x + log(1 + b²)
    outcomes = torch.tensor([0.3668, 0.0496, 0.5836])
    close(head.outcome_probabilities(logits)[0], outcomes)
    close((-head(logits.expand(3, 3), torch.tensor([0, 1, UNLABELED]))).exp(), outcomes)
    close(logits.softmax(dim=1)[0], torch.tensor([0.7336, 0.2482, 0.0183]))
    close(head.posterior(logits, torch.tensor([UNLABELED]))[0], torch.tensor([0.6285, 0.3402, 0.0313]))


@pytest.mark.parametrize("b", [0.1, 1.0, 4.0])
def test_one_class_is_jaskies_formula(b):
    x = torch.linspace(-8, 8, 33)
    logits = torch.stack([x + math.log(1 + b**2), torch.zeros_like(x)], dim=1)
    labeled = (-modified([b], garbage=True)(logits, torch.zeros(33, dtype=torch.long))).exp()
    assert_close(labeled, 1 / (1 + b**2 + (-x).exp()))


def test_b_of_zero_without_garbage_is_cross_entropy():
    logits, labels = torch.randn(50, 4), torch.randint(4, (50,))
    assert_close(modified([0.0] * 4, garbage=False)(logits, labels), F.cross_entropy(logits, labels, reduction="none"))


@pytest.mark.parametrize(("head", "smoothing"), [(StandardSoftmax, 0.0), (SmoothedSoftmax, 0.1)])
def test_plain_heads_take_unlabeled_rows_for_garbage_or_ignore_them(head, smoothing):
    logits, labels = torch.randn(2, 3), torch.tensor([1, UNLABELED])
    expected = F.cross_entropy(logits, torch.tensor([1, 2]), reduction="none", label_smoothing=smoothing)
    assert_close(head(2, True)(logits, labels), expected)
    assert_close(head(3, False)(logits, labels), expected * torch.tensor([1, 0]))


@pytest.mark.parametrize("head", [NO_FLOOR, WITH_FLOOR])
@pytest.mark.parametrize(("num_labels", "garbage"), [(1, True), (2, False), (5, True), (9, False), (14, True)])
def test_any_table_is_a_distribution_that_explains_loss_and_posterior(head, num_labels, garbage):
    for _ in range(20):
        subject, outcomes = randomised(head(num_labels, garbage)), torch.tensor([*range(num_labels), UNLABELED])
        table = subject.log_table(outcomes).exp().T
        logits = torch.randn(1, subject.num_classes) * 3
        joint = logits.softmax(dim=1).T * table
        repeated = logits.expand(len(outcomes), -1)
        assert_close(table.sum(dim=1), torch.ones(subject.num_classes))
        assert_close(subject.label_frequency(), table[:num_labels, :-1].sum(dim=1))
        assert_close(subject.outcome_probabilities(logits)[0], joint.sum(dim=0))
        assert_close((-subject(repeated, outcomes)).exp(), joint.sum(dim=0))
        assert_close(subject.posterior(repeated, outcomes), (joint / joint.sum(dim=0)).T)


def test_garbage_is_never_labeled_without_a_floor():
    assert randomised(NO_FLOOR(3, True)).log_table(torch.arange(3)).exp()[:, -1].tolist() == [0, 0, 0]


@pytest.mark.parametrize("head", [StandardSoftmax, SmoothedSoftmax, NO_FLOOR, WITH_FLOOR])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_extreme_logits_stay_finite(head, dtype):
    subject, labels = head(2, True), torch.tensor([0, 1, UNLABELED] * 20)
    subject.start_from(torch.tensor([5, 5]), 290)
    logits = (torch.randn(60, 3).sign() * 100).to(dtype).requires_grad_()
    loss = subject(logits, labels).sum()
    loss.backward()
    assert all(value.isfinite().all() for value in [loss, logits.grad, *(p.grad for p in subject.parameters())])
    for probabilities in (subject.posterior(logits, labels), subject.outcome_probabilities(logits)):
        assert probabilities.min() >= 0
        assert_close(probabilities.sum(dim=1), torch.ones(60))


def test_consistency_keeps_confident_guesses_and_leaves_garbage_alone():
    head, logits = randomised(WITH_FLOOR(2, True)), torch.zeros(3, 3, requires_grad=True)
    weak_logits = torch.tensor([[20.0, 0, 0], [0, 0, -20], [10, -10, 30]])
    head.consistency(logits, weak_logits, torch.ones(3))[0].backward()
    kept = torch.stack([head.consistency(logits, weak_logits, only_one)[1] for only_one in torch.eye(3)])
    assert_close(kept, torch.tensor([1.0, 0, 0]), atol=1e-3, rtol=0)
    assert logits.grad[0, 0] < 0 < logits.grad[0, 1]
    assert not logits.grad[:, -1].any()
    assert head.log_b2.grad is None


def fit_on_blobs(head, table):
    """Fits a linear model to overlapping blobs whose outcomes are drawn from `table`."""
    truth = torch.arange(24_000) % len(table)
    features = 3.5 * F.one_hot(truth) + torch.randn(len(truth), len(table))
    outcomes = torch.multinomial(torch.tensor(table)[truth], 1)[:, 0]
    labels = outcomes.masked_fill(outcomes == head.num_labels, UNLABELED)
    head.start_from(outcomes.bincount()[:-1] // 2, len(truth))  # A poor start: the answer must be learned.
    linear = torch.nn.Linear(len(table), len(table))
    torch.nn.init.zeros_(linear.weight)
    optimizer = torch.optim.Adam([*linear.parameters(), *head.parameters()], lr=0.1)
    for _ in range(250):
        optimizer.zero_grad()
        head(linear(features), labels).mean().backward()
        optimizer.step()
    return head


def test_planted_label_frequencies_are_recovered():
    head = fit_on_blobs(NO_FLOOR(2, True), [[0.6, 0, 0.4], [0, 0.15, 0.85], [0, 0, 1]])
    assert head.label_frequency().tolist() == pytest.approx([0.6, 0.15], rel=0.07)


def test_a_planted_floor_is_recovered():
    table = [[0.48, 0.12, 0.4], [0.06, 0.24, 0.7], [0.04, 0.02, 0.94]]
    head = fit_on_blobs(WITH_FLOOR(2, True), table)
    assert_close(head.log_table(torch.tensor([0, 1, UNLABELED])).exp().T, torch.tensor(table), atol=0.02, rtol=0)
    assert head.wrong_label_rate().tolist() == pytest.approx([0.2, 0.2], abs=0.03)


def test_the_loss_follows_a_subclass_s_table_and_takes_doubles():
    class Halved(ModifiedSoftmax):
        def log_table(self, labels):
            return super().log_table(labels) - math.log(2)

    logits, labels = torch.randn(3, 4), torch.tensor([0, 2, UNLABELED])
    usual = ModifiedSoftmax(3, True)(logits, labels)
    assert_close(Halved(3, True)(logits, labels), usual + math.log(2))
    assert_close(ModifiedSoftmax(3, True).double()(logits.double(), labels).float(), usual)
