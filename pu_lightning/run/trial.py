"""A short trial of whether what a pretrained backbone knows is of any use for these images."""

from dataclasses import replace

import numpy as np

from pu_lightning.data.cache import Cache
from pu_lightning.data.sampling import subsample
from pu_lightning.data.splits import Split, count_outcomes
from pu_lightning.heads import UNLABELED, ModifiedSoftmax
from pu_lightning.model.backbones import PIXELS
from pu_lightning.recipes.defaults import PIXELS_SIZE, choose_preprocessing
from pu_lightning.recipes.frozen.crossfit import CrossFit
from pu_lightning.recipes.frozen.fit import FrozenFit
from pu_lightning.recipes.frozen.judges import embed_rows
from pu_lightning.recipes.frozen.views import Training
from pu_lightning.recipes.plan import Plan
from pu_lightning.run.facts import Facts, Trial

_SHARE, _FEWEST_ROWS, _MOST_ROWS = 0.2, 600, 2000  # The features are stored, so the run does not embed them again.
_STEPS = 100


def try_against_pixels(plan: Plan, facts: Facts, train: Split, cache: Cache) -> Trial:
    """Cross-fits on the plan's frozen backbone and on raw pixels, with the same rows and folds."""
    size = int(np.clip(_SHARE * facts.num_images, _FEWEST_ROWS, _MOST_ROWS))
    num_labeled = min(facts.num_labeled, max(size // 2, size - facts.num_unlabeled))
    limits = (num_labeled, size - num_labeled)
    rows, weights = subsample(np.arange(facts.num_images), train.labels, len(facts.classes), limits, plan.seed)
    sample = train.take(rows)
    plan = replace(plan, head=ModifiedSoftmax, garbage=bool(facts.num_unlabeled))

    def gain(candidate: Plan) -> float:
        """In held-out log-likelihood per label, over a guess that ignores the image."""
        embedder = FrozenFit(candidate, train, cache).classifier.to(plan.device)
        loader = cache.open_sample(sample, candidate.preprocessing, plan.device, embedder)
        head, labels = embedder.head, sample.labels[loader.rows]
        if (labels != UNLABELED).sum() < 2:  # The run itself says which images cannot be read.
            return 0
        cross_fit = CrossFit(head, loader.rows, sample.labels, plan.seed, weights=weights)
        features = embed_rows(embedder, loader, loader.rows)
        cross_fit.fit(features, Training(_STEPS, show_progress=False, is_rough=True))
        totals = (count_outcomes(labels, head.num_labels) * weights).clip(min=1e-9)
        blind_loss = -totals @ np.log(totals / totals.sum())
        return float(blind_loss - cross_fit.view.held_out_loss) / facts.num_labeled

    pixels = choose_preprocessing(PIXELS, {}, False, PIXELS_SIZE, facts.images)
    candidates = [plan, replace(plan, backbone=PIXELS, pretrained=False, preprocessing=pixels)]
    settings = str((plan.backbone, plan.preprocessing, plan.precision, plan.seed))
    about = (settings, cache.keys(train.images), train.labels)
    return Trial(len(rows), *cache.remembered(about, lambda: [gain(each) for each in candidates]))
