"""Fits a head on features, such that every row can be scored by networks that never saw its label."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.data.sampling import Sample, subsample
from pu_lightning.heads import Head
from pu_lightning.model.neck import LinearProjection, Neck, Projection
from pu_lightning.model.network import Network
from pu_lightning.recipes.frozen.ensemble import FOLDS
from pu_lightning.recipes.frozen.views import Report, Training, View, ViewFitter, hidden_units, rows_per_chunk

_EVIDENCE = 7.0  # A gap in held-out log-likelihood that settles whether there is garbage.
# Short of that, garbage must be this share of the pile, and this much of its variance must be common to the folds.
_LEAST_GARBAGE, _AGREEMENT = 0.1, 0.8
# Past both of these, garbage is so plain that no members are trained to argue against it.
_PLAIN_EVIDENCE, _PLAIN_EVIDENCE_PER_LABEL = 35.0, 0.02
_MAX_ROWS = 60_000  # Of labeled rows, and again of unlabeled ones. Their features are held in memory.


class CrossFit:
    def __init__(
        self,
        head: Head,
        rows: np.ndarray,
        labels: np.ndarray,
        seed: int,
        limits: tuple[int, int] = (_MAX_ROWS, _MAX_ROWS),
        weights: np.ndarray | float = 1.0,
    ) -> None:
        """`labels` covers all rows. Of `rows`, `limits` says how many labeled and unlabeled ones are used.

        If `rows` are a sample themselves, `weights` are that sample's.
        """
        self.head, self.labels, self.seed = head, labels, seed
        sample = subsample(rows, labels, head.num_labels, limits, seed)
        self.sample = Sample(sample.rows, sample.weights * weights)
        shuffled = np.random.default_rng([seed, *b"folds"]).permutation(self.sample.rows)
        self.folds = np.zeros(len(labels), np.int64)  # Any fold will do for a row outside the sample.
        self.folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(shuffled)) % FOLDS

    def fit(self, features: Tensor, training: Training, report: Report = lambda *_: None) -> None:
        """`features` are those of `sample.rows`. Every rank must call this, and gets the same members."""
        fitted = ranks.on_first(partial(self._fitted, features, training, report), features.device)
        self.projection, self.view, self.plausible_views = fitted

    def _fitted(
        self, features: Tensor, training: Training, report: Report
    ) -> tuple[LinearProjection, View, list[View]]:
        """The projection, the view that is believed, and all that may be true. The one with garbage always may."""
        torch.manual_seed(self.seed)
        width, (rows, weights) = features.shape[1], self.sample
        kind = LinearProjection if training.linear else Projection
        projection = kind(width, min(max(hidden_units(self.head), 128), width))
        projection.fit(features)
        fitter = ViewFitter(
            self.head, projection(features), self.labels[rows], self.folds[rows], weights, training, self.seed
        )
        open_view = fitter.fit(closed=False, report=report)
        plain = max(_PLAIN_EVIDENCE, _PLAIN_EVIDENCE_PER_LABEL * fitter.num_labeled)
        if not training.may_be_closed or fitter.loss_without_garbage(open_view) > open_view.held_out_loss + plain:
            return projection, open_view, [open_view]
        closed = fitter.fit(closed=True)
        evidence = closed.held_out_loss - open_view.held_out_loss
        if evidence > _EVIDENCE:
            return projection, open_view, [open_view]
        has_garbage = evidence > -_EVIDENCE and _folds_agree(fitter.garbage_by_fold(open_view))
        return projection, open_view if has_garbage else closed, [open_view, closed]

    @property
    def fitted_head(self) -> Head:
        return self.view.blend.head

    @property
    def is_closed(self) -> bool:
        return self.view is not self.plausible_views[0]

    def allow_garbage(self) -> None:
        """Sets aside a verdict that there is none."""
        self.view = self.plausible_views[0]

    def held_out_logits(self, features: Tensor, rows: np.ndarray, view: View | None = None) -> Tensor:
        """For each row, from the members that it was held out from."""
        ensemble, blend, _ = view or self.view
        return blend(ensemble.unseen_logits(self.projection(features), self.folds[rows]))

    def posterior(self, features: Tensor, rows: np.ndarray, labels: Tensor, view: View) -> Tensor:
        """p(y | x, s), out of fold."""
        return view.blend.head.posterior(self.held_out_logits(features, rows, view), labels)

    def logits_by_fold(self, features: Tensor) -> Tensor:
        return self.view.blend(self.view.ensemble(self.projection(features)))

    def logits(self, features: Tensor) -> Tensor:
        """Of all folds together, for rows that none has seen."""
        chunks = features.split(rows_per_chunk(self.head))
        return torch.cat([self.logits_by_fold(chunk).mean(dim=0) for chunk in chunks])

    @torch.no_grad()
    def install_in(self, network: Network) -> None:
        """The mean of the members' logits is one wide network, which any runtime can run."""
        members, blend, _ = self.view
        shares = blend.log_weights.exp()[:, None, None, None] / FOLDS
        hidden_weight, hidden_bias = members.hidden_weight.mT.flatten(0, 2), members.hidden_bias.flatten()
        weight = (shares * members.output_weight).flatten(0, 2).T
        bias = (shares * members.output_bias).sum(dim=(0, 1, 2)) + blend.offsets()
        if isinstance(self.projection, Projection):
            neck = Neck(len(self.projection.centre), components=hidden_weight.shape[1], units=len(hidden_weight))
            neck.projection = self.projection
            neck.hidden.load_state_dict({"weight": hidden_weight, "bias": hidden_bias})
            network.insert_neck(neck)
        else:  # Every layer is linear, and they multiply out to one.
            weight, bias = weight @ hidden_weight @ self.projection.axes.T, weight @ hidden_bias + bias
            bias = bias - weight @ self.projection.centre
        network.linear.load_state_dict({"weight": weight, "bias": bias})
        network.head.load_state_dict(blend.head.state_dict())
        network.requires_grad_(False)


def _folds_agree(garbage: Tensor) -> bool:
    """Real garbage stays where it is. What chance has left without a label moves with the labels that a fold sees."""
    return bool(garbage.mean() > _LEAST_GARBAGE and garbage.mean(dim=0).var() > _AGREEMENT * garbage.var())
