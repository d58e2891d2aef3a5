"""Heads: how a true class y turns into the outcome s that we see, a label or "unlabeled".

The network predicts p(y | x). A head supplies the table T[y, s] = p(s | y), and training maximises
p(s | x) = Σ_y p(y | x) T[y, s]. The garbage class, if there is one, comes last and has no label of its own.
No head builds the whole table, so the cost per image is linear in the number of classes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pu_lightning.mix_ups import find_labels_on_garbage, find_mix_ups

UNLABELED = -1
OTHER = "(other)"  # The garbage class's name in every output.
NEVER = -30.0  # A logit that rules a class out.
PSEUDO_LABEL_THRESHOLD = 0.95
HEAD_LR = 0.02  # Adam's rate for a head's own parameters, which are logs of odds.
MIX_UP_BUFFERS = ("look_alikes", "mix_up_odds")
_GARBAGE_FLOOR_RATE = 0.1
_DOUBT_SHARPNESS = 1.5  # See `doubts`.
_LOOK_ALIKES = 9  # How many classes a label can be mixed up with. Up to ten classes, that is all of them.


class Head(nn.Module):
    """Maps logits of shape (rows, num_classes) and labels, which may be `UNLABELED`, to a loss per row."""

    models_labeling = False
    learns_mix_ups = False

    def __init__(self, num_labels: int, garbage: bool) -> None:
        super().__init__()
        self.num_labels = num_labels
        self.garbage = garbage
        self.num_classes = num_labels + garbage

    def log_table(self, labels: Tensor) -> Tensor:
        """log T[y, s] for each row's outcome s and every class y."""
        raise NotImplementedError

    def outcome_probabilities(self, logits: Tensor) -> Tensor:
        """p(s | x), with "unlabeled" in the last column."""
        raise NotImplementedError

    def options(self) -> dict[str, float | bool]:
        """The keyword arguments that rebuild this head."""
        return {}

    def parameter_scale(self, name: str) -> float:
        """The factor by which a parameter is slowed. A frozen fit, whose features are ready, makes up for it."""
        return 1.0

    def curves(self) -> dict[str, Tensor]:
        """What is worth charting during training: by name, a value for each known class."""
        return {}

    @property
    def has_floor(self) -> bool:
        """Whether a label can sit on an image of another class. If not, this head takes every label for certain."""
        device = next(iter(self.state_dict().values()), torch.empty(0)).device
        return bool(self.log_table(torch.zeros(1, dtype=torch.long, device=device)).isfinite().sum() > 1)

    @property
    def has_mix_ups(self) -> bool:
        """Whether it has found that people take some classes for others."""
        return False

    def as_dict(self) -> dict[str, Any]:
        """What `head_from_dict` needs, in plain values that are safe to load."""
        return {"name": type(self).__name__, "options": self.options()}

    def describe(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in self.options().items())})"

    def start_from(self, label_counts: Tensor, num_unlabeled: float) -> None:
        """Sets the learned parameters to a first guess."""

    def clearest(self, logits: Tensor) -> Tensor:
        """What `learn_mix_ups` needs of each row's logits."""
        raise NotImplementedError

    def learn_mix_ups(self, clearest: Tensor, labels: Tensor) -> None:
        """Takes labeled rows that the network has not seen. Only for a head that `learns_mix_ups`."""
        raise NotImplementedError

    def learn_labels_on_garbage(self, margins: Tensor, labels: Tensor, weights: np.ndarray) -> None:
        """Takes the log odds of garbage for a `Sample` of rows that the network has not seen."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """-log p(s | x)"""
        return -self._log_joint(logits, labels).logsumexp(dim=1)

    def posterior(self, logits: Tensor, labels: Tensor) -> Tensor:
        """p(y | x, s): the best guess for an image whose outcome is known."""
        return self._log_joint(logits, labels).softmax(dim=1)

    def beliefs(self, logits: Tensor, labels: Tensor) -> Tensor:
        """p(y | x, s). A plain head takes each outcome for certain and would repeat it, so it gives p(y | x)."""
        return self.posterior(logits, labels) if self.models_labeling else logits.softmax(dim=1)

    def doubts(self, logits: Tensor, labels: Tensor) -> Tensor:
        """p(y | x, s), for judging a label."""
        return self.posterior(logits, labels)

    def consistency(self, logits: Tensor, weak_logits: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """FixMatch's loss and the pseudo-labels kept, each as a weighted sum. Labeled rows must have no weight.

        It only asks which known class a row is, if any. Were it also to ask whether a row is garbage, its own
        answers would feed back into the label frequencies.
        """
        prior = self._log_pile_prior(logits)
        known = (weak_logits.float() + prior).softmax(dim=1)[:, : self.num_labels]
        confidence, pseudo_labels = known.max(dim=1)
        kept = known.sum(dim=1) * (confidence >= PSEUDO_LABEL_THRESHOLD * known.sum(dim=1))
        among_known = (logits.float() + prior)[:, : self.num_labels]
        losses = kept * F.cross_entropy(among_known, pseudo_labels, reduction="none")
        return (weights * losses).sum(), (weights * kept).sum()

    def pseudo_label_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy against guesses at p(y | x, unlabeled). To a plain head, garbage means something else."""
        classes = self.num_classes if self.models_labeling else self.num_labels
        log_p = (logits + self._log_pile_prior(logits))[..., :classes].log_softmax(dim=-1)
        return -(targets[..., :classes] * log_p).sum(dim=-1)

    def _log_pile_prior(self, like: Tensor) -> Tensor | float:
        """What turns logits of p(y | x) into those of p(y | x, unlabeled)."""
        return self.log_table(like.new_full((1,), UNLABELED, dtype=torch.long)).detach() if self.models_labeling else 0

    def _log_joint(self, logits: Tensor, labels: Tensor) -> Tensor:
        return logits.float().log_softmax(dim=1) + self.log_table(labels)

    def _is_class(self, labels: Tensor) -> Tensor:
        return labels[:, None] == torch.arange(self.num_classes, device=labels.device)


HeadFactory = Callable[[int, bool], Head]


class StandardSoftmax(Head):
    """Cross-entropy. Unlabeled rows count as garbage if there is a garbage class, and are ignored if not."""

    def log_table(self, labels: Tensor) -> Tensor:
        targets = self._targets(labels)
        return (self._is_class(targets) | (targets == UNLABELED)[:, None]).float().log()

    def outcome_probabilities(self, logits: Tensor) -> Tensor:
        return F.pad(logits.float().softmax(dim=1), (0, int(not self.garbage)))

    def _targets(self, labels: Tensor) -> Tensor:
        return labels.masked_fill(labels == UNLABELED, self.num_labels) if self.garbage else labels


class SmoothedSoftmax(StandardSoftmax):
    def __init__(self, num_labels: int, garbage: bool, smoothing: float = 0.1) -> None:
        """The standard head with label smoothing.

        Args:
            smoothing: The share of each target that is spread evenly over all classes.
        """
        super().__init__(num_labels, garbage)
        if not 0 <= smoothing < 1:
            raise ValueError(f"smoothing must be at least 0 and below 1, not {smoothing}")
        self.smoothing = smoothing

    def options(self) -> dict[str, float | bool]:
        return {"smoothing": self.smoothing}

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = self._targets(labels)
        return F.cross_entropy(
            logits.float(), targets, reduction="none", ignore_index=UNLABELED, label_smoothing=self.smoothing
        )


class ModifiedSoftmax(Head):
    """Learns how often each class gets labeled.

    Each row of the table is proportional to these odds, where a, m and g are 0 without a floor:

                      label y    another label k    unlabeled
        class y       1          a_k + m_yk         b_y²
        garbage                  g_k                1

    m is for mix-ups, and is 0 but for a few look-alikes y of each label k. No gradient can find it: see `mix_ups`.
    """

    models_labeling = True
    log_a: Tensor
    slow_log_g: Tensor
    look_alikes: Tensor
    mix_up_odds: Tensor

    def __init__(self, num_labels: int, garbage: bool, floor: bool = True) -> None:
        """The modified softmax.

        Args:
            floor: Also learn how often an image carries the label of another class.
        """
        super().__init__(num_labels, garbage)
        self.floor = floor
        self.log_b2 = nn.Parameter(torch.zeros(num_labels))  # In logs: b itself has no gradient at 0.
        for name, is_learned, rate in [("log_a", floor, 1), ("slow_log_g", floor and garbage, _GARBAGE_FLOOR_RATE)]:
            if is_learned:
                self.register_parameter(
                    name, nn.Parameter(torch.full((num_labels,), math.log(0.05 / num_labels) / rate))
                )
            else:
                self.register_buffer(name, torch.full((num_labels,), -math.inf), persistent=False)
        self.learns_mix_ups = floor and num_labels > 1
        slots = min(_LOOK_ALIKES, num_labels - 1) * floor
        self.register_buffer("look_alikes", torch.arange(num_labels)[:, None].repeat(1, slots), self.learns_mix_ups)
        self.register_buffer("mix_up_odds", torch.zeros(num_labels, slots), self.learns_mix_ups)
        self.register_load_state_dict_pre_hook(_allow_for_no_mix_ups)

    @property
    def log_g(self) -> Tensor:
        """Learned slowly: at full speed, garbage explains the labels away before the network knows the classes."""
        return self.slow_log_g * _GARBAGE_FLOOR_RATE

    def options(self) -> dict[str, float | bool]:
        return {"floor": self.floor}

    def parameter_scale(self, name: str) -> float:
        return _GARBAGE_FLOOR_RATE if name == "slow_log_g" else 1.0

    def curves(self) -> dict[str, Tensor]:
        floor = {"floor": self.wrong_label_rate()} if self.floor else {}
        return {"head_label_frequency": self.label_frequency(), **floor}

    @torch.no_grad()
    def start_from(self, label_counts: Tensor, num_unlabeled: float) -> None:
        """Assumes classes of equal size. A lower start lets known classes swallow garbage; a higher one undercounts."""
        rows_per_class = (label_counts.sum() + num_unlabeled) / self.num_classes
        frequency = (label_counts / rows_per_class).clamp(1e-4, 0.9)
        self.log_b2.copy_(-frequency.logit() if num_unlabeled else torch.full_like(frequency, -30))
        if self.floor:
            self.log_a.copy_((0.05 * frequency / frequency.sum()).log())
        if self.floor and self.garbage:
            self.slow_log_g.copy_((self.log_a + frequency.mean().log()) / _GARBAGE_FLOOR_RATE)

    @torch.no_grad()
    def clearest(self, logits: Tensor) -> Tensor:
        """Two columns: the likeliest known class of a row that has some label, and its log odds against the next."""
        top = (logits[:, : self.num_labels].float() + self.label_frequency().log()).topk(2)
        return torch.stack([top.indices[:, 0].float(), top.values[:, 0] - top.values[:, 1]], dim=1)

    def learn_mix_ups(self, clearest: Tensor, labels: Tensor) -> None:
        guesses, margins = clearest.cpu().numpy().T
        found = find_mix_ups(guesses.astype(int), margins, labels.cpu().numpy(), self.look_alikes.shape)
        self.look_alikes.copy_(torch.from_numpy(found.classes))  # In place: a compiled step keeps its addresses.
        self.mix_up_odds.copy_(torch.from_numpy(found.odds))

    def learn_labels_on_garbage(self, margins: Tensor, labels: Tensor, weights: np.ndarray) -> None:
        """If there are any, g stays there. Its gradient would undo this before the network had caught up."""
        odds = find_labels_on_garbage(margins.cpu().numpy(), labels.cpu().numpy(), weights)
        if odds is not None and self.floor:
            self.slow_log_g.requires_grad_(False).copy_(torch.from_numpy(odds).log() / _GARBAGE_FLOOR_RATE)

    @property
    def has_mix_ups(self) -> bool:
        return bool(self.mix_up_odds.any())

    def doubts(self, logits: Tensor, labels: Tensor) -> Tensor:
        """People mix up the very images on which a network wavers, so there a label counts for less than T says."""
        return self.posterior(logits * (_DOUBT_SHARPNESS if self.has_mix_ups else 1), labels)

    def label_frequency(self) -> Tensor:
        """p(labeled | class), for each known class."""
        return 1 - self._log_unlabeled()[: self.num_labels].exp()

    def wrong_label_rate(self) -> Tensor:
        """p(the label is another class's | class, labeled), for each known class."""
        odds = self._wrong_label_odds()
        return odds / (1 + odds)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Most of a label's column of the table is one number, so it need not be spelled out for each row."""
        # With no floor, a probability may be too small for anything but logs. A subclass may have another table.
        if not self.floor or type(self).log_table is not ModifiedSoftmax.log_table:
            return super().forward(logits, labels)
        p, given, totals = logits.float().softmax(dim=1), labels.clamp(min=0), self._log_totals().exp()
        is_known = torch.arange(self.num_classes, device=p.device) < self.num_labels
        with torch.autocast(p.device.type, enabled=False):
            columns = torch.stack([self._log_unlabeled().exp(), is_known / totals, ~is_known / totals])
            unlabeled, known, garbage = columns.float() @ p.T
        # The exceptions are the label's own class, and its look-alikes.
        a, g = self.log_a.exp(), self.log_g.exp()
        exceptions = torch.cat([torch.arange(self.num_labels, device=p.device)[:, None], self.look_alikes], dim=1)
        extras = torch.cat([1 - a[:, None], self.mix_up_odds], dim=1) / totals[exceptions]
        labeled = (p.gather(1, exceptions.index_select(0, given)) * extras.index_select(0, given)).sum(dim=1)
        labeled = labeled + known * a.index_select(0, given) + garbage * g.index_select(0, given)
        return -torch.where(labels == UNLABELED, unlabeled, labeled).log()

    def log_table(self, labels: Tensor) -> Tensor:
        given = labels.clamp(min=0)
        log_a = self.log_a[given, None]
        log_odds = log_a.expand(-1, self.num_labels)
        if self.learns_mix_ups:
            log_odds = log_odds.scatter(1, self.look_alikes[given], log_a.logaddexp(self.mix_up_odds.log()[given]))
        log_odds = torch.where(self._is_class(labels)[:, : self.num_labels], 0.0, log_odds)
        if self.garbage:
            log_odds = torch.cat([log_odds, self.log_g[given, None]], dim=1)
        return torch.where((labels == UNLABELED)[:, None], self._log_unlabeled(), log_odds - self._log_totals())

    def outcome_probabilities(self, logits: Tensor) -> Tensor:
        log_p = logits.float().log_softmax(dim=1)
        scaled = (log_p - self._log_totals()).exp()
        known, garbage = scaled[:, : self.num_labels], scaled[:, self.num_labels :].sum(dim=1, keepdim=True)
        labeled = known + (known.sum(dim=1, keepdim=True) - known) * self.log_a.exp() + garbage * self.log_g.exp()
        labeled = labeled + (known[:, self.look_alikes] * self.mix_up_odds).sum(dim=2)
        return torch.cat([labeled, (log_p + self._log_unlabeled()).exp().sum(dim=1, keepdim=True)], dim=1)

    def _wrong_label_odds(self) -> Tensor:
        a = self.log_a.exp()
        return (a.sum() - a).index_add(0, self.look_alikes.flatten(), self.mix_up_odds.flatten())

    def _log_totals(self) -> Tensor:
        """The log of each row's summed odds."""
        known = torch.logaddexp(self.log_b2, self._wrong_label_odds().log1p())
        return torch.cat([known, self.log_g.exp().sum().log1p()[None]]) if self.garbage else known

    def _log_unlabeled(self) -> Tensor:
        """log T[y, unlabeled]"""
        return F.pad(self.log_b2, (0, int(self.garbage))) - self._log_totals()


def _allow_for_no_mix_ups(head: ModifiedSoftmax, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Weights stored before format 3 have none, whether in a run, a checkpoint or a user's own file."""
    if head.learns_mix_ups:
        state.setdefault(f"{prefix}look_alikes", head.look_alikes.clone())
        state.setdefault(f"{prefix}mix_up_odds", torch.zeros_like(head.mix_up_odds))


def head_from_dict(saved: dict[str, Any]) -> HeadFactory:
    """p(y | x) needs no head, so one that has not been imported becomes a bare `Head`."""
    head = head_classes().get(saved["name"])
    return partial(head, **saved["options"]) if head else Head


def head_classes(base: type[Head] = Head) -> dict[str, type[Head]]:
    """Every head that has been imported, by name."""
    found: dict[str, type[Head]] = {}
    for subclass in base.__subclasses__():
        found |= {subclass.__name__: subclass, **head_classes(subclass)}
    return found
